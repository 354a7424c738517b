import random
from decimal import Decimal

import pytest
from support import put, results

from remit import call
from remit.integrations.bank.statement import Corrections, read_statement
from remit.integrations.bank.tool import add_up

STATEMENTS = {
    "plain": 'Date,Description,Amount\n2027-01-31,Salary,"2,500.00"\n2027-02-01,Rent,-1200.10\n2027-02-13,Café,-4.20\n',
    "german": "Konto;DE12\n\nBuchungstag;Wertstellung;Empfänger;Betrag (€)\n31.01.27;x;Salary;2.500,00 €\n"
    "01.02.27;x;Rent;-1.200,10 €\n13.02.27;x;Café;-4,20 €\n",
    "british": "Date,Type,Description,Paid out,Paid in,Balance\n31 Jan 2027,BAC,Salary,,£2500,2600\n"
    "01-Feb-27,DD,Rent,1200.10,,1399.90\n13/02/2027,POS,Café,4.20,,1395.70\n",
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
    *sums, conventions = await asked(
        root, scripted, STATEMENTS[name].replace("\n", "\r\n").encode(encoding), by="month"
    )
    assert conventions.startswith("Columns taken: date") and ("column agrees" in conventions) == (name == "british")
    assert sums == [
        "2027-01-31 to 2027-02-13: 3 entries, in 2500.00, out 1204.30, net 1295.70",
        "2027-01: 1 entries, in 2500.00, out 0.00, net 2500.00",
        "2027-02: 2 entries, in 0.00, out 1204.30, net -1204.30",
    ]


async def test_doubts_are_said_and_currencies_kept_apart(root, scripted):
    text = "Date,Payee,Amount,Currency\n01/02/2027,Café,-1,EUR\n02/02/2027,Café,-2,USD\n03/02/2027,Café,pending,EUR\n"
    first, *_, doubt, _ = await asked(root, scripted, text, query="CAFÉ", since="2027-02", until="2027-02")
    assert first.endswith("1 entries, in 0.00, out 1.00, net -1.00 EUR; 1 entries, in 0.00, out 2.00, net -2.00 USD")
    assert ("either way" in doubt, first.startswith("Not certain (line 4: not counted")) == (True, True)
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
    text = f'Date,Payee,Amount\n2027-01-01,A,-1.00\n2027-01-01,A,-1.00\n2027-01-02,B,"{cell}"'
    statement = read_statement(text, "b", Corrections())
    assert [each.amount for each in statement.entries[2:]] == ([Decimal(amount)] if amount else [])
    assert statement.doubts == ([] if amount else ["line 4: not counted, since its amount cannot be read"])


def total(text, **arguments):
    """Rows are parted by a bar, and DAY stands for a date."""
    return add_up(text.replace("|", "\n").replace("DAY", "2027-01-13"), "b", arguments).split("\n")[0]


@pytest.mark.parametrize(
    ("text", "net"),
    [
        ("Date,Payee,Debit,Credit|DAY,Shop,50.00,|DAY,Shop,-50.00,", "0.00"),
        ("Date,Payee,Debit,Credit|DAY,Shop,-50.00,|DAY,Boss,,20.00", "-30.00"),
        ("Date,Payee,Amount|DAY,A,-12.500|DAY,B,-0.750", "-13.25"),
        ("Date,Payee,Amount|DAY,A,-0.125", "-0.125"),
        ("Date,Payee,Amount,Balance|DAY,Opening balance,,100.00|DAY,New Balance shoes,-80.00,20.00", "-80.00"),
        ("Date,Payee,Amount (original),Amount (EUR)|DAY,A,-5.00,-5.00", "-5.00"),
        ("Date,Payee,Amount,|DAY,Shop,30.00,|DAY,Thanks,20.00,CR", "-10.00"),
        ("Date,Payee,Amount|DAY,A,\u20135.00", "-5.00"),
        ("Date,Payee,Amount|DAY,A,-$5.00|DAY,B,-€7.00", "-7.00 €"),
    ],
)
def test_what_the_file_itself_settles_is_a_plain_total(text, net):
    assert total(text).startswith("2027-01-13") and total(text).endswith(f"net {net}")


@pytest.mark.parametrize(
    ("text", "doubt", "correction", "net"),
    [
        ("Date,Payee,Amount|DAY,Balance brought forward,500|DAY,A,-50", "line 2: taken for", {"skip": [2]}, "-50.00"),
        ("Date,Payee,Amount|DAY,New Balance,-80|DAY,A,-50", "line 2: taken for", {"count": [2]}, "-130.00"),
        ("Date,Payee,Amount,Balance|DAY,Vortrag,500,500|DAY,A,-50,450", "line 2: counted", {"skip": [2]}, "-50.00"),
        ("Date,Payee,Amount|DAY,A,-5|DAY,B,-7|DAY,Yhteensä,-12", "line 4: counted", {"skip": [4]}, "-12.00"),
        ("Date,Payee,Amount|2027-01-14,A,-5|DAY,B,-7|DAY,Yhteensä,-12", "line 4: counted", {"skip": [4]}, "-12.00"),
        (
            "Date,Payee,Amount|DAY,Pay,90|DAY,A,-5|DAY,B,-7|DAY,C,-1|DAY,Otot,-13|DAY,Panot,90",
            "lines 6, 7: counted",
            {"skip": [6, 7]},
            "77.00",
        ),
        ("Date,Payee,Amount|DAY,Rent,|DAY,B,-7", "line 2: not counted", {"skip": [2]}, "-7.00"),
        ("Date,Payee,Amount|DAY,A,-1,200.00|DAY,B,-5.00", "line 2: not counted", {"skip": [2]}, "-5.00"),
        ('Date,Payee,Amount|DAY,"A,-1|DAY,B",-2|DAY,C,-5', "out of place", {"skip": [3]}, "-5.00"),
        ("Date,Payee,Amount|DAY,A,-12.500", "read as -12500", {"decimal": "."}, "-12.50"),
        ("Date,Payee,Amount|DAY,A,5.00|DAY,B,7.00", "set flip", {"flip": True}, "-12.00"),
        (
            "Date,Payee,Amount (original),Amount (EUR)|DAY,A,-1600,-10.00",
            '"Amount (EUR)" differs',
            {"columns": {"amount": "amount (eur)"}},
            "-10.00",
        ),
        (
            "Date,Payee,Amount,Way|DAY,A,5.00,ut|DAY,B,7.00,inn",
            "side column",
            {"columns": {"side": "Way"}, "money_out": ["ut"]},
            "2.00",
        ),
    ],
)
def test_a_doubt_comes_before_the_total_until_it_is_settled(text, doubt, correction, net):
    assert total(text).startswith("Not certain") and doubt in total(text)
    assert total(text, **correction).startswith("2027-01-13") and total(text, **correction).endswith(f"net {net}")


async def test_columns_in_any_language_or_with_no_heading_can_be_named(root, scripted):
    rows = "13.01.2027;Kauppa;-5,50\n14.01.2027;Kioski;-1,00\n"
    assert "Kauppa" in "".join(await asked(root, scripted, rows))
    for text, columns in (
        (rows, {"date": 1, "amount": 3}),
        (f"Päivä;Saaja;Määrä\n{rows}", {"date": "Päivä", "amount": 3}),
    ):
        assert (await asked(root, scripted, text, columns=columns))[0].endswith(
            "2 entries, in 0.00, out 6.50, net -6.50"
        )


def test_the_other_party_outranks_the_kind_of_booking():
    text = "Buchungstag;Buchungstext;Beguenstigter/Zahlungspflichtiger;Betrag\n13.01.27;LASTSCHRIFT;Stadtwerke;-5,00"
    assert "\nStadtwerke: 1 entries" in add_up(text, "b", {"by": "payee"})


@pytest.mark.parametrize("seed", range(30))
def test_with_a_balance_column_a_damaged_statement_never_gives_a_plain_wrong_total(seed):
    chance, balance, rows = random.Random(seed), Decimal(10_000), []
    for day in range(1, 21):
        amount = Decimal(chance.randint(-200_000, 90_000)) / 100
        balance += amount
        rows.append([f"2027-01-{day:02}", "Shop", f"{amount:.2f}", f"{balance:.2f}"])

    def said():
        return total("|".join(["Date,Payee,Amount,Balance", *map(",".join, rows[:: -1 if seed % 2 else 1])]))

    assert said().startswith("2027") and said().endswith(f"net {balance - 10_000:.2f}")
    at = chance.randrange(1, 19)
    damages = [[], [rows[at], rows[at]], [[*rows[at][:2], f"{-Decimal(rows[at][2])}", rows[at][3]]]]
    rows[at : at + 1] = chance.choice(damages)
    assert said().startswith("Not certain")


@pytest.mark.parametrize("separator", [";", "\t", "|"])
def test_commas_in_the_cells_do_not_hide_the_separator_of_a_file_without_a_header(separator):
    rows = ["01.02.2027;Shop;-3,50", "02.02.2027;Gas, light, water, 20% tax, paid;-14,00", "03.02.2027;Pay;2,25"]
    for lines, columns in ((rows, {"date": 1, "amount": 3}), (["01.02.2027;-17,50", "02.02.2027;2,25"], {})):
        text = "\n".join(lines).replace(";", separator)
        assert "in 2.25, out 17.50" in add_up(text, "a.csv", {"columns": columns or {"date": 1, "amount": 2}})


def test_a_row_above_the_first_date_of_a_file_without_a_header_is_named():
    said = add_up("Pending,Shop,-9.00\n2027-02-13,Café,-4.20\n", "a.csv", {"columns": {"date": 1, "amount": 3}})
    assert said.startswith("Not certain (line 1: not counted")


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_first_row_without_an_amount_is_named(newest_first):
    def total(first, **arguments):
        rows = [f"2027-02-01,{first},,500.00", "2027-02-13,Café,-4.20,495.80", "2027-02-14,Bus,-2.00,493.80"]
        return add_up("\n".join(["Date,Payee,Amount,Balance", *rows[:: -1 if newest_first else 1]]), "a", arguments)

    line = 4 if newest_first else 2
    assert total("Tesco").startswith(f"Not certain (line {line}: it has no amount")
    assert total("Tesco", skip=[line]).startswith("2027-02-13 to 2027-02-14: 2 entries")
    assert total("Opening balance").startswith("2027-02-13") and f"line {line}: it gives" in total("Opening balance")


def test_a_side_that_nobody_explained_is_a_doubt():
    text, columns = "Date,Amount,Way|DAY,5.00,ut|DAY,70.00,inn|DAY,1.00,gebyr", {"side": "Way"}
    assert total(text, columns=columns).startswith('Not certain (line 2: its side, "ut"')
    assert 'line 4: its side, "gebyr"' in total(text, columns=columns, money_out=["ut"])
    assert total(text, columns=columns, money_out=["ut", "gebyr"]).startswith(
        "2027-01-13 to 2027-01-13: 3 entries, in 70"
    )
    assert total(text, columns=columns, money_out=["ut"], money_in=["inn", "gebyr"]).startswith("2027-01-13")


def test_a_payment_that_came_back_is_named_and_the_totals_are_also_given_without_it():
    text = (
        "Date,Description,Debit,Credit\n2027-01-13,ACME,299.99,\n2027-01-14,Rent,500.00,\n"
        "2027-01-15,REVERSAL ACME,,299.99\n2027-01-16,Salary,,500.00\n"
    )
    answer = add_up(text, "bank.csv", {})
    assert "in 799.99, out 799.99" in answer
    assert "out and in: 299.99 ACME. Without those: 2 entries, in 500.00, out 500.00, net 0.00." in answer
    assert "returned" not in add_up(text, "bank.csv", {"since": "2027-01-14"})


def test_an_entry_shows_its_purpose_and_one_without_a_payee_is_named_by_it():
    text = (
        "Konto;Buchungstag;Empfänger;Verwendungszweck;Betrag\nGiro;14.01.27;PayPal;Spotify AB;-10,99\n"
        "Giro;30.01.27;;Entgelt;-4,90\n"
    )
    assert add_up(text, "bank.csv", {}).split("\n")[1:3] == [
        "2027-01-30 -4.90 Entgelt",
        "2027-01-14 -10.99 PayPal (Spotify AB)",
    ]
