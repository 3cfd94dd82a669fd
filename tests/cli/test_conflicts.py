"""`computer conflicts`, after a merge."""

from computer_host.blocking import Workspace


def merge_with(computer, paths):
    """Both sides write these files. Returns what the merge prints."""

    def write(ws, text):
        for path in paths:
            ws.fs.write_text(path, text)

    with Workspace("workspace.db", backends=[]) as main:
        write(main, "base\n")
        with main.branch("try") as other:
            write(other, "theirs\n")
        write(main, "ours\n")
    return computer("merge", "try", code=1).output


def test_the_conflicts_in_one_generated_folder_take_one_line(computer):
    merged = merge_with(computer, [f"node_modules/p{n}/index.js" for n in range(20)])
    assert merged.count("node_modules") == 1
    (line,) = computer("conflicts").output.splitlines()
    assert "/workspace/node_modules: both sides changed many files" in line
    computer("conflicts", "resolve", "1", "--keep", "other")
    assert computer("cat", "node_modules/p7/index.js").output == "theirs\n"


def test_a_conflict_shows_its_base_and_is_resolved_where_its_file_now_is(computer):
    merge_with(computer, ["old"])
    with Workspace("workspace.db", backends=[]) as ws:
        ws.fs.rename("old", "new")
    assert computer("conflicts", "show", "1", "--base").output == "base\n"
    assert "-ours\n+theirs\n" in computer("conflicts", "show", "1", "--diff").output
    resolved = computer("conflicts", "resolve", "1", "--keep", "other")
    assert resolved.output == "Kept the other version of /workspace/new\n"
    assert (computer("ls").output, computer("cat", "new").output) == ("new\n", "theirs\n")


def test_both_sides_can_be_kept(computer):
    merge_with(computer, ["f"])
    computer("conflicts", "resolve", "--all", "--keep", "other", "--to", "g", code=2)
    computer("conflicts", "resolve", "1", "--keep", "other", "--to", "g")
    assert [computer("cat", each).output for each in "fg"] == ["ours\n", "theirs\n"]
