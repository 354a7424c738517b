"""Write findings down: as JSON, as a page that needs nothing else, and as a sheet of verdicts to label."""

import csv
import io
from pathlib import Path

from remit.lab import charts
from remit.lab.results import Findings
from remit.present import wording
from remit.store.fs.files import write_atomically

RESULTS, PAGE, SHEET = "results.json", "report.html", "to-label.csv"


def page(findings: Findings) -> str:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["place"] = lambda share: f"{100 * share:.2f}%"
    template = environment.from_string(Path(__file__).with_name(PAGE).read_text(encoding="utf-8"))
    return template.render(found=findings, charts=charts.of, spent=wording.spent(findings.usage))


def _sheet(findings: Findings) -> str:
    """Without the verdicts, which would sway whoever labels. A spreadsheet must take no cell for a formula."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(("id", "label", "question", "text"))
    for name, each in sorted(findings.judgements.items()):
        cells = (
            "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + cell for cell in (each.question, each.text[:30_000])
        )
        writer.writerow((name, "", *cells))
    return text.getvalue()


def write(findings: Findings, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / RESULTS, findings.model_dump_json(indent=1, exclude_none=True).encode())
    write_atomically(folder / PAGE, page(findings).encode(errors="replace"))
    if findings.judgements and not findings.stopped:
        taken = (folder / SHEET).exists()  # and may have someone's labels
        name = f"to-label-{findings.run}.csv" if taken else SHEET
        write_atomically(folder / name, _sheet(findings).encode("utf-8-sig", errors="replace"))
