"""A request's JSON, kept as encoded parts that only ever grow at the end."""

from subagentd.providers.text import Json
from subagentd.providers.usage import IMAGE_BYTES
from subagentd.util.unicode import encode_json


class Body:
    __slots__ = ("_images", "_separator", "_thinking", "parts", "size", "thinking_size")

    def __init__(self, *opening: bytes) -> None:
        """`opening` ends inside the list that is to grow."""
        self.parts = list(opening)
        self.size = sum(map(len, opening))
        self.thinking_size = 0
        self._separator = b""
        # By position, the part that can stand in.
        self._thinking: dict[int, bytes] = {}
        self._images: dict[int, bytes] = {}

    def add(self, item: Json) -> None:
        self.add_encoded(encode_json(item))

    def add_encoded(self, item: bytes) -> None:
        self.parts.append(self._separator + item)
        self.size += len(item) + 1
        self._separator = b","

    def add_syntax(self, text: bytes, *, separated: bool = False) -> None:
        """Add text that ends by opening a list or an object."""
        self.parts.append(self._separator + text if separated else text)
        self.size += len(text)
        self._separator = b""

    def close(self, text: bytes) -> None:
        """Add text that ends an item which `add_syntax` opened."""
        self.add_syntax(text)
        self._separator = b","

    def add_thinking(self, item: bytes) -> None:
        """An item that can be taken out again. Another must follow it."""
        self.add_syntax(b"", separated=True)
        self._thinking[len(self.parts)] = b""
        self.add_syntax(item + b",")
        self.thinking_size += len(item) + 1

    def add_with_thinking(self, item: Json, stand_in: Json) -> None:
        """An item with thinking inside it, and the same without."""
        plain = self._thinking[len(self.parts)] = self._separator + encode_json(stand_in)
        self.add(item)
        self.thinking_size += len(self.parts[-1]) - len(plain)

    def drop_thinking(self) -> bool:
        dropped, self._thinking = self._thinking, {}
        for position, stand_in in dropped.items():
            self.parts[position] = stand_in
        self.size, self.thinking_size = self.size - self.thinking_size, 0
        return bool(dropped)

    def add_images(self, item: Json, stand_in: Json) -> None:
        """An item with images, and the same without them."""
        plain = self._images[len(self.parts)] = self._separator + encode_json(stand_in)
        self.parts.append(self._separator + encode_json(item))
        self.size += len(plain) + IMAGE_BYTES
        self._separator = b","

    def drop_images(self, seen_up_to: int) -> bool:
        """Those up to that position, or if there are none, the older half of the rest."""
        positions = list(self._images)
        seen = [position for position in positions if position <= seen_up_to]
        for position in seen or positions[: (len(positions) + 1) // 2]:
            self.parts[position] = self._images.pop(position)
            self.size -= IMAGE_BYTES
        return bool(positions)
