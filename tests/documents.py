"""Small real files of the kinds that Remit reads."""

import io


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
