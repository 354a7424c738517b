from support import put


def test_a_claim_that_the_model_replaces_is_pointed_out(cli):
    cli("run", "/remember My day rate is 900 euros.")
    cli.script(("remember", {"claim": "My day rate is 1050 euros."}), "Noted.")
    command = cli("run", "My day rate is 1050 euros.").err.split("before: `remit ")[1].partition("`")[0]
    assert [each in cli(*command.split()).out for each in ("900 euros", "1050 euros")] == [True, True]


def test_a_source_in_the_home_folder_is_named_from_there(cli, root, tmp_path):
    put(tmp_path / "home" / "remit", {"memory/lease.md": "The lease ends in August."})
    cli.script("In August.")
    assert "Sources: ~/remit/memory/lease.md:1" in cli("run", "When does the lease end?", "-w", "~/remit").err
