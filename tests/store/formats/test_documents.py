"""A document is read as its owner sees it, or says what is left out."""

import io
import re
import zipfile
from datetime import timedelta

import pytest
from documents import pdf, png, word
from openpyxl import Workbook
from openpyxl.chart import BarChart
from openpyxl.comments import Comment
from pypdf import PdfWriter
from pypdf.annotations import FreeText
from pypdf.generic import DictionaryObject, NameObject, TextStringObject

from remit.store.formats.documents import convert

WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def saved(book):
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def repacked(data, added=None, change=lambda content: content):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for name, content in ({name: change(old.read(name)) for name in old.namelist()} | (added or {})).items():
            new.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (1234, "00000", "01234"),
        (timedelta(hours=37, minutes=30), "[h]:mm", "37:30"),
        (0.075, "0.0%", "7.5%"),
        (1234.5, "#,##0.00 [$€-407]", "1,234.50 €"),
        (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($1,234.50)"),
        (-5, "0.00;[Red]0.00", "-5.00"),
        (2.675, "0.00", "2.68"),
        (0.1 + 0.2, "General", "0.3"),
        (5551234567, "(000) 000-0000", "(555) 123-4567"),
        (0.5, "# ?/?", "0.5"),
        (12_500_000, '0.0,,"M"', "12500000"),
        (True, "General", "TRUE"),
    ],
)
def test_a_cell_is_shown_in_its_format(value, number_format, shown):
    book = Workbook()
    book.active["A1"], book.active["A1"].number_format = value, number_format
    assert convert(saved(book), ".xlsx", "a").endswith(f"| {shown} |")


def test_a_workbook_gives_all_its_cells_and_what_is_beside_them():
    book = Workbook()
    sheet = book.active
    for row in (["Part", "Price"], ["Tube", 6], ["Old", 1]):
        sheet.append(row)
    sheet["B2"].comment, sheet["A2"].hyperlink = Comment("Net of tax", "Ada"), "https://shop.example/tube"
    sheet.row_dimensions[3].hidden = True
    sheet.add_chart(BarChart(), "D1")
    book.create_sheet("Rates").sheet_state = "hidden"
    data = repacked(saved(book), change=lambda xml: re.sub(rb'<dimension ref="[^"]+"', b'<dimension ref="A1"', xml))
    text = convert(data, ".xlsx", "a")
    parts = (
        "| Old | 1 |",
        "Comment on B2: Net of tax",
        "shop.example/tube",
        "filtered out in the sheet: row ",
        "Rates (hidden)",
        "1 chart",
    )
    assert [part for part in parts if part not in text] == []


def test_a_word_file_gives_its_header_and_names_its_pictures():
    header = f'<w:hdr xmlns:w="{WORD}"><w:p><w:r><w:t>Draft, </w:t></w:r><w:r><w:t>not agreed</w:t></w:r></w:p></w:hdr>'
    data = repacked(word("Dear Ada"), {"word/header1.xml": header, "word/media/image1.png": png()})
    assert convert(data, ".docx", "a") == "Dear Ada\n\n[Header: Draft, not agreed]\n\n[Left out: 1 picture.]"


def test_a_pdf_gives_its_forms_values_and_notes_and_names_a_page_without_text():
    writer = PdfWriter(clone_from=io.BytesIO(pdf("Name:")))
    for name, kind, value in (("name", "/Tx", TextStringObject("Ada")), ("agree", "/Btn", NameObject("/Yes"))):
        entries = {
            "/Subtype": NameObject("/Widget"),
            "/FT": NameObject(kind),
            "/T": TextStringObject(name),
            "/V": value,
        }
        writer.add_annotation(0, DictionaryObject({NameObject(key): entry for key, entry in entries.items()}))
    writer.add_annotation(0, FreeText(text="Check this", rect=(0, 0, 50, 50)))
    writer.add_blank_page(100, 100)
    writer.write(buffer := io.BytesIO())
    first, second = convert(buffer.getvalue(), ".pdf", "a").split("\n\n")
    assert first == "[page 1]\nName:\n[Field name: Ada]\n[Field agree: ticked (Yes)]\n[Note: Check this]"
    assert "no text layer" in second


def test_a_page_gives_what_its_form_shows():
    page = (
        '<p>To <input value="Ada"><input type=hidden value=token><input type=password value=sesame>'
        "<input type=checkbox checked>Gift <select><option>Red<option selected>Blue</select></p>"
        '<iframe src="totals.html"></iframe>'
    )
    assert (
        convert(page.encode(), ".html", "a") == "To [Ada][x] Gift [Blue]\n\n[Left out: a frame that shows totals.html]"
    )
