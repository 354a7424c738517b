import shutil

from support import CHECKOUT, put

from remit.models.local.weights import FALLBACK, choose_files


def test_the_real_model_answers_about_the_examples(cli, root, hub):
    shutil.copytree(CHECKOUT / "examples" / "shop", root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".remit"))
    result = cli.apart("run", "When does the lease end?", "--model", f"embedded:{FALLBACK}")
    assert (result.status, "31 August 2028" in result.out) == (0, True), result
    assert "Sources: notes/lease.md:3" in result.err


def test_with_no_network_and_no_model_it_says_what_to_do(cli):
    result = cli.apart("run", "Hi")
    assert (result.status, "name a model or a GGUF file" in result.err) == (1, True)


def test_a_file_that_is_no_model(cli, root):
    put(root, {"a.gguf": "nonsense", "b.gguf": b"GGUF" + b"\0" * 100})
    assert "is not a GGUF file" in cli("run", "Hi", "--model", "a.gguf").err
    assert "cannot load" in cli.apart("run", "Hi", "--model", "b.gguf").err


def test_choosing_among_a_repositorys_files():
    names = ["m-Q4_K_M.gguf", "m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf", "mmproj-Q4_K_M.gguf"]
    assert (choose_files(names, None), choose_files(names, "q8_0"), choose_files(names, "f16")) == (
        names[:1],
        names[1:3],
        [],
    )
