"""Small real files of the kinds that Remit reads."""

import io
import zipfile


def pdf(text):
    from pypdf import PdfWriter
    from pypdf.generic import DictionaryObject, NameObject, StreamObject

    def table(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, content = PdfWriter(), StreamObject()
    content.set_data(f"BT /F 12 Tf 20 100 Td ({text}) Tj ET".encode())
    font = table(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    page = writer.add_blank_page(300, 200)
    page[NameObject("/Resources")] = table(Font=table(F=font))
    page.replace_contents(content)
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def png():
    from PIL import Image

    Image.new("RGB", (8, 8), "red").save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def word(text):
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
        body = f"<w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body>"
        archive.writestr("word/document.xml", f'<w:document xmlns:w="{space}">{body}</w:document>')
    return saved.getvalue()
