import pytest
from support import on_disk, put

from remit.store.config import settings_file


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('# mine\nmodle = "x"', 'remit.toml:2: unknown key "modle". Did you mean "model"?'),
        ("[budget]\n\nrun_usdd = 1", 'remit.toml:3: unknown key "run_usdd". Did you mean "run_usd"?'),
        ("[rule]\nallow = []", 'remit.toml:1: unknown key "rule". Did you mean "rules"?'),
        ('[prices."m"]\ninput = 1\nouput = 2', 'remit.toml:3: unknown key "ouput". Did you mean "output"?'),
        ('[budget]\nmodel = "x"', 'remit.toml:2: "model" belongs above the first [table].'),
        ("[budget]\nday_usd = 9", "belongs under [triggers]. Valid here: run_usd"),
        ("[budget]\ntokens = 9", 'Or did you mean "run_tokens" under [budget]?'),
        ("[budget]\nrun_usd = -1", "remit.toml:2: budget.run_usd: should be greater than or equal to 0."),
        ("[delegation]\nparallel = 5000", "remit.toml:2: delegation.parallel: should be less than or equal to 1000."),
        ('timezone = "Berlin"', 'remit.toml:1: timezone: "Berlin" is not a time zone'),
        ("\nmodel = “x”", "remit.toml:2: this is not valid TOML"),
    ],
)
def test_a_mistake_names_file_line_and_remedy(cli, root, text, message):
    put(root, {"remit.toml": text})
    result = cli("run", "Hi")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_settings_saved_on_windows_load_and_stay_so(root, encoding):
    put(root, {"remit.toml": '# café\r\nmodel = "a"\r\n'.encode(encoding)})
    settings_file.update(root / "remit.toml", {("model",): "b"})
    assert settings_file.load(root / "remit.toml").model == ("b",)
    assert (root / "remit.toml").read_bytes() == '# café\r\nmodel = "b"\r\n'.encode(encoding)


def test_a_reference_survives_rewriting_and_its_value_is_nowhere_on_disk(cli, root, serve, monkeypatch, tmp_path):
    def script(request):
        constrained = "response_format" in request
        return '{"tool": "read", "arguments": {"path": "a"}}' if constrained else "I cannot."

    server = serve(script, default=False)
    monkeypatch.setenv("SOME_THING", "value-0123456789")
    put(root, {"remit.toml": f'[providers.mine]\nbase_url = "{server.url}"\napi_key = "${{SOME_THING}}"  # mine\n'})
    assert cli("init", "--model", "mine:m", "--name", "Ada").status == 0
    assert cli("doctor", "--fix").status == 0
    cli("run", "My key is value-0123456789")
    assert server.headers[0]["authorization"] == "Bearer value-0123456789"
    assert 'api_key = "${SOME_THING}"  # mine' in (root / "remit.toml").read_text()
    assert b"value-0123456789" not in on_disk(tmp_path)
