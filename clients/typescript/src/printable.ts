// Controls but for tabs and line ends, line separators, bidi controls and lone surrogates.
const HIDDEN = /(?![\t\n]|\r\n)[\p{Cc}\p{Cs}\u2028-\u202e\u2066-\u2069]/gu;

/** Spells out control characters, as in `\x1b`. */
export function printable(text: string): string {
  return text.replace(HIDDEN, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

export function oneLine(text: string, limit = 200): string {
  const line = [
    ...printable(
      text
        .slice(0, limit * 8)
        .trim()
        .replace(/\s+/g, " "),
    ),
  ];
  return line.length <= limit ? line.join("") : line.slice(0, limit - 1).join("") + "…";
}
