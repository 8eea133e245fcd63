"""The block in a person's own file, without a ledger."""

import os
import unicodedata
from unittest.mock import patch

import pytest

from sourcekeep.plugins import OutsideItem, PlaceError, Row
from sourcekeep.repair.connectors import markdown_block
from sourcekeep.repair.connectors.markdown import Notes
from sourcekeep.repair.connectors.markdown_block import BEGIN, END, NOTICE, OLD_BANNER


def rows(*texts, subject="ann", time=0.0):
    items = [OutsideItem(text, text, subject, time=time, marks=(f"{n + 1}.0.0.1",)) for n, text in enumerate(texts)]
    return [Row(item, key=f"{number:012x}") for number, item in enumerate(items)]


def publish(path, published):
    Notes(path, "publish").switch(published, 0)


def purge(path):
    notes = Notes(path, "purge")
    notes.remove({item.id for item in notes.held()})


def has_changes(path):
    changes = Notes(path, "publish").changes()
    return bool(changes.written or changes.deleted_keys)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "MEMORY.md"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("bom", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be"), ("", "cp1252")],
)
def test_the_rest_of_the_file_stays_byte_for_byte(path, line_end, bom, encoding):
    before = f"{bom}# Caf\xe9 cr\xe8me  {line_end}{line_end}\t<!-- sourcekeep is mine -->\x0c\n- no line end".encode(
        encoding
    )
    after = f"## \xc0 la fin \r\n{line_end}x".encode(encoding)
    path.write_bytes(before)
    publish(path, rows("One"))
    path.write_bytes(path.read_bytes() + after)

    publish(path, rows("Two \u65e5\u672c \xe9"))
    assert [item.text for item in Notes(path, "purge").held()] == ["Two \u65e5\u672c \xe9"] and not has_changes(path)
    purge(path)
    data = path.read_bytes()
    assert data.startswith(before) and data.endswith(after)
    block = data.removeprefix(before).removesuffix(after).decode(encoding)
    assert "ann" not in block and not set("\r\n") & set(block.replace(line_end, ""))


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_links_and_permissions_stay(path, link):
    real = path.with_name("real.md")
    real.write_text("Mine\n")
    real.chmod(0o640)
    link(real, path)
    publish(path, rows("A secret"))
    assert "A secret" in real.read_text()
    purge(path)
    assert path.samefile(real) and real.stat().st_mode & 0o777 == 0o640 and "secret" not in real.read_text()


def test_a_save_during_a_publication_is_not_overwritten(path):
    path.write_text("Mine\n")
    render = markdown_block.render

    def save_and_render(block):
        path.write_text("Mine, and more\n")
        return render(block)

    with patch.object(markdown_block, "render", save_and_render):
        publish(path, rows("One"))
    assert path.read_text().startswith("Mine, and more\n") and "One" in path.read_text()


@pytest.mark.parametrize("time", [0.0, None])
def test_text_stays_text(path, time):
    texts = [
        END,
        BEGIN,
        NOTICE,
        "a\n## bob\n- b",
        "# c",
        "- d",
        "1. e",
        "```",
        "<!-- sourcekeep 9.0.0 -->",
        "&lt; &#10; &",
    ]
    texts += ["\x1b[2J\x00\x07\x85\u2028\u202e\ud800 x", "<!-- notes published 1: 0 -->", "<!-- note 0.0 --> a -> b"]
    subject = " a\r\n## b <!-- subject -->\x1b "
    publish(path, rows(*texts, subject=subject, time=time))

    text = path.read_text()
    assert {unicodedata.category(character) for character in text.replace("\n", "")}.isdisjoint(["Cc", "Cf", "Zl"])
    assert text.count(END) == text.count(BEGIN) == text.count("\n## ") == 1 and "- # " not in text and "a -> b" in text
    items = list(Notes(path, "purge").held())
    assert [(item.subject, len(item.marks)) for item in items] == [(subject, 1)] * len(texts)
    assert items[9].text == texts[9] and not has_changes(path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace(BEGIN, ""),
        lambda text: text.replace(END, ""),
        lambda text: text.replace(NOTICE, ""),
        lambda text: text.replace(" but leave", "\nbut leave").replace("_", "*"),
        lambda text: text.replace("\n", "  \r\n"),
        lambda text: text.replace("- 1970", "* 1970").replace("One two", "One\n  two"),
        lambda text: text + text.removeprefix("Mine\n"),
    ],
)
def test_a_block_that_was_damaged_reformatted_or_doubled_shows_no_change_and_is_mended(path, damage):
    path.write_text("Mine\n")
    publish(path, rows("One two", "Three"))
    path.write_text(damage(path.read_text()) + "Also mine\n")
    assert not has_changes(path)
    publish(path, rows("One two", "Three"))
    text = path.read_text()
    assert [text.count(part) for part in ("Mine", BEGIN, NOTICE, "One two", "Three", END, "Also mine")] == [1] * 7


def test_a_note_that_was_moved_out_of_the_block_is_not_deleted_and_is_still_purged(path):
    publish(path, rows("One"))
    [line] = [line for line in path.read_text().splitlines(keepends=True) if "One" in line]
    path.write_text("Mine\n" + line + path.read_text().replace(line, ""))
    assert not has_changes(path)
    purge(path)
    assert path.read_text().startswith(f"Mine\n{BEGIN}") and "ann" not in path.read_text()


def test_an_old_file_keeps_its_form_through_a_purge_and_does_not_look_empty_without_its_comments(path):
    old = f"Mine\n{OLD_BANNER}\n\n## ann\n\n- One <!-- sourcekeep 1.0.0 -->\n"
    path.write_text(old + "\n## bob\n\n- Two <!-- sourcekeep 2.0.0 -->\n")
    notes = Notes(path, "purge")
    notes.remove({item.id for item in notes.held() if item.subject == "bob"})
    assert path.read_text() == old

    path.write_text("\n\n## ann\n\n- One \n")
    with pytest.raises(PlaceError, match="without Sourcekeep's comments"):
        list(notes.held())


def test_a_file_that_is_not_text_is_refused(path):
    path.write_bytes(b"SQLite format 3\x00\x10\x00\x01")
    with pytest.raises(PlaceError, match="is not text"):
        publish(path, rows("One"))
