"""The file tools see what commands see, wherever those run."""

import base64

from tests.support.model import call, patch
from tests.workspace.contract.places import bash, edit, fails, gives, read, write

PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
ODD_NAMES = ["a b", "-rf", ":(top)x", "naïve 文", "q'\"$x*", "~draft", "two\nlines"]
PROJECT = {".gitignore": "deps/\n*.log\n", "src/a.py": "a = 1\n", "src/b.py": "b = 2\n"}


def patching(*parts):
    return call("apply_patch", input=patch(*parts))


async def test_file_tools_and_commands_share_one_set_of_files(place):
    place.commit(PROJECT | {"dot.png": base64.b64decode(PNG)})
    await place.start()
    record = await place.play(
        gives(bash("seq 50000 > /tmp/big")),
        gives(write("new/deep/c.txt", "one\n"), "Wrote 4 bytes to new/deep/c.txt."),
        gives(bash("cat new/deep/c.txt; echo two >> new/deep/c.txt"), "one"),
        fails(write("new/deep/c.txt", "blind\n"), "…has changed since you last read…"),
        gives(edit("new/deep/c.txt", "two", "2")),
        gives(bash("cat new/deep/c.txt; rm README.md; chmod +x src/b.py"), "one\n2"),
        fails(read("README.md"), f"No such file or directory: {place.repo}/README.md"),
        fails(read("src"), f"{place.repo}/src is a folder…"),
        gives(read(f"{place.repo}/src/../src/a.py"), "a = 1"),
        # What git ignores, and what is outside the tree.
        gives(bash("mkdir -p deps/p /tmp/t; echo dep > deps/p/i.js; echo log > x.log")),
        gives(bash("cp dot.png /tmp/t; echo temp > $TMPDIR/t/f; mkfifo /tmp/pipe")),
        [
            gives(read("deps/p/i.js"), "dep"),
            gives(read("x.log"), "log"),
            gives(read("/tmp/t/f"), "temp"),
            gives(read("src/b.py"), "b = 2"),
            gives(call("ls", path="deps"), "p/"),
            gives(call("ls"), "…deps/\ndot.png\nnew/\nsrc/\nx.log"),
            gives(call("ls", path="/tmp/t"), "dot.png\nf"),
            gives(call("grep", pattern="^(a =|dep$|log)"), "src/a.py:1:a = 1"),
            gives(call("grep", pattern="dep", path="deps"), "deps/p/i.js:1:dep"),
            gives(call("grep", pattern="temp", path="/tmp/t"), "/tmp/t/f:1:temp"),
            gives(call("find", pattern="*.py"), "src/a.py\nsrc/b.py"),
            gives(call("find", pattern="deps/p/*.js", path="deps"), "deps/p/i.js"),
            fails(read("/tmp/pipe"), "…FIFO…"),
            fails(read("/tmp/t/none"), "No such file or directory…"),
        ],
        gives(edit("deps/p/i.js", "dep", "DEP")),
        gives(write("/tmp/t/new/s.sh", "echo ran\n")),
        gives(bash("cat deps/p/i.js; sh /tmp/t/new/s.sh; echo more >> /tmp/t/f"), "DEP\nran"),
        fails(write("/tmp/t/f", "blind\n"), "…has changed since you last read…"),
        gives(read("/tmp/t/f"), "temp\nmore"),
        gives(write("/tmp/t/f", "seen\n")),
        gives(read("/tmp/big", limit=1), "1\n…"),
        gives(write("/tmp/big", "small\n")),
        fails(write("/usr/bin/new", "x")),
        # Links, in and out of the tree.
        gives(bash("ln -s src/a.py in; ln -s src dir; ln -s /tmp/t out; ln -s $PWD/src /tmp/back")),
        gives(read("out/f"), "seen"),
        gives(read("out/../t/f"), "seen"),
        gives(edit("in", "1", "11")),
        gives(write("dir/c.py", "c = 3\n")),
        gives(edit("/tmp/back/b.py", "2", "22")),
        gives(bash("readlink in; cat src/*.py"), "src/a.py\na = 11\nb = 22\nc = 3"),
        *(gives(write(name, "odd\n")) for name in ODD_NAMES),
        gives(bash("grep -lx odd -d skip -- * | wc -l; sed -i s/odd/ODD/ ./[-:anq~t]*[^nw]"), "8"),
        [gives(read(name), "ODD") for name in ODD_NAMES],
        fails(read("~/none")),
        gives(read("dot.png")),
        gives(read("/tmp/t/dot.png")),
    )
    for result in (await place.rpc.tool_results(record["id"]))[-2:]:
        assert [image["mediaType"] for image in result["images"]] == ["image/png"]
    sources = {f"src/{name}.py" for name in "abc"}
    links = {"in", "dir", "out"}
    # An edit of an ignored file is saved only if that file is on this machine.
    sources |= {"deps/p/i.js"} if place.kind == "local" else set()
    assert place.changed(record) == {"README.md", "new/deep/c.txt", *sources, *links, *ODD_NAMES}
    assert place.on_branch(record, "src/b.py") == "b = 22"
    assert (place.repo / "src/a.py").read_text() == "a = 1\n"


async def test_patches_and_paths_from_a_folder_below_the_root(place, model):
    place.commit(PROJECT)
    place.daemon.write_config("models.json", model.config(models=[{"id": "gpt-5"}]))
    await place.start(worktreeSetup="mkdir deps && echo old | tee deps/x deps/y")
    record = await place.play(
        gives(bash("pwd; ln -s b.py link; ln -s ../src/b.py ../deps/link"), f"{place.repo}/src"),
        gives(read("../README.md"), "hello"),
        gives(call("ls"), "a.py\nb.py\nlink"),
        gives(call("grep", pattern="old", path="../deps/x"), f"{place.repo}/deps/x:1:old"),
        fails(patching("*** Delete File: link"), "…it is a symbolic link…"),
        fails(patching("*** Delete File: ../deps/link"), "…it is a symbolic link…"),
        fails(patching("*** Add File: /tmp/no\n+no", "*** Update File: a.py\n-none\n+x")),
        gives(
            patching(
                "*** Update File: a.py\n*** Move to: ../lib/a.py\n-a = 1\n+a = 2",
                "*** Update File: ../deps/x\n-old\n+new",
                "*** Delete File: ../deps/y",
                "*** Add File: /tmp/added\n+added",
                "*** Delete File: ../README.md",
            )
        ),
        gives(
            bash("cat ../lib/a.py ../deps/* /tmp/added; test ! -e /tmp/no && ls"),
            "a = 2\nb = 2\nnew\nadded\nb.py\nlink",
        ),
        cwd=str(place.repo / "src"),
        model="mock/gpt-5",
    )
    assert place.changed(record) - {"deps/x"} == {"README.md", "src/a.py", "lib/a.py", "src/link"}
