from decimal import Decimal

import pytest
from support import put, results

from remit import call
from remit.tools.bank import entries

STATEMENTS = {
    "plain": 'Date,Description,Amount\n2027-01-31,Salary,"2,500.00"\n2027-02-01,Rent,-1200.10\n2027-02-13,Café,-4.20\n',
    "german": "Konto;DE12\n\nBuchungstag;Wertstellung;Empfänger;Betrag (€)\n31.01.27;x;Salary;2.500,00 €\n"
    "01.02.27;x;Rent;-1.200,10 €\n13.02.27;x;Café;-4,20 €\n",
    "british": "Date,Type,Description,Paid out,Paid in,Balance\n31 Jan 2027,BAC,Salary,,£2500,1\n"
    "01-Feb-27,DD,Rent,1200.10,,1\n13/02/2027,POS,Café,4.20,,1\n",
    "american": "Posting Date\tPayee\tAmount\n01/31/2027\tSalary\t$2,500.00\n"
    "02/01/2027\tRent\t($1,200.10)\n02/13/2027\tCafé\t-$4.20\n",
    "dutch": '"Datum";"Naam / Omschrijving";"Af Bij";"Bedrag (EUR)"\n"20270131";"Salary";"Bij";"2500,00"\n'
    '"20270201";"Rent";"Af";"1200,10"\n"20270213";"Café";"Af";"4,20"\n',
}


async def asked(root, scripted, content, **arguments):
    put(root, {"bank.csv": content})
    workspace = scripted([call("bank", path="bank.csv", **arguments), call("write", path="x", content="x")], "Ok.")
    found, refused = results(await workspace.run("What did I spend?", agent="finance"))
    assert refused.startswith("Refused")
    return found.split("\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
@pytest.mark.parametrize("name", STATEMENTS)
async def test_banks_exports_add_up_the_same(root, scripted, name, encoding):
    assert await asked(root, scripted, STATEMENTS[name].replace("\n", "\r\n").encode(encoding), by="month") == [
        "2027-01-31 to 2027-02-13: 3 entries, in 2500.00, out 1204.30, net 1295.70",
        "2027-01: 1 entries, in 2500.00, out 0.00, net 2500.00",
        "2027-02: 2 entries, in 0.00, out 1204.30, net -1204.30",
    ]


async def test_doubts_are_said_and_currencies_kept_apart(root, scripted):
    text = "Date,Payee,Amount,Currency\n01/02/2027,Café,-1,EUR\n02/02/2027,Café,-2,USD\n03/02/2027,Café,pending,EUR\n"
    first, *_, doubt, lost = await asked(root, scripted, text, query="CAFÉ", since="2027-02", until="2027-02")
    assert first.endswith("1 entries, in 0.00, out 1.00, net -1.00 EUR; 1 entries, in 0.00, out 2.00, net -2.00 USD")
    assert ("either way" in doubt, lost.endswith("not counted: 4.")) == (True, True)
    assert "no header row" in (await asked(root, scripted, "a,b\n1,2\n"))[0]


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ('Datum;Zahlungspflichtiger;Empfänger;Betrag\n13.02.27;Boss;Me;"2.500"\n13.02.27;Me;Rent;"-1.200"', {}),
        ("Date,Description,Amount,Transaction Type\n2/13/27,Boss,2500,credit\n2/13/27,Rent,1200,debit", {}),
        ("Date,Description,Amount\n2/13/27,Boss,-2500\n2/13/27,Rent,1200\n2/13/27,Closing balance,7", {"flip": True}),
        ("Details,Posting Date,Description,Amount\nCREDIT,2/13/27,Boss,2500\nDEBIT,2/13/27,Rent,-1200", {}),
        ("Date,Name,Amount,Fee,State\n2/13/27,Boss,2500,0,\n2/13/27,Rent,-1199,1,OK\n2/13/27,X,-5,0,DECLINED", {}),
        ("Data;Descrizione;Entrate;Uscite\n13/02/2027;Boss;2.500,00;\n13/02/2027;Rent;;1.200,00", {}),
    ],
)
async def test_each_banks_own_ways(root, scripted, text, arguments):
    assert (await asked(root, scripted, text, by="payee", **arguments))[1:3] == [
        "Rent: 1 entries, in 0.00, out 1200.00, net -1200.00",
        "Boss: 1 entries, in 2500.00, out 0.00, net 2500.00",
    ]


@pytest.mark.parametrize(
    ("cell", "amount"),
    {
        "2.5E+03": "2500", "\uff12\uff15\uff0e\uff15": "25.5", "Fr. 1'200.50": "1200.5",
        "Rs.1,20,000.00": "120000", "-.50": "-0.5",
        "1 200.00 DR": "-1200", "#DIV/0!": None, "12 of 30": None, "25,00": None, "1.2.3": None,
    }.items(),
)  # fmt: skip
def test_an_amount_is_one_number_or_else_its_line_is_named(cell, amount):
    found, notes = entries(f'Date,Payee,Amount\n2027-01-01,A,-1.00\n2027-01-01,A,-1.00\n2027-01-02,B,"{cell}"', "b")
    assert [each.amount for each in found[2:]] == ([Decimal(amount)] if amount else [])
    assert bool(amount) or notes[0].endswith("not counted: 4.")
