"""The `language` setting, and the locale that follows from it."""

import subprocess
import sys

import pytest
from pydantic import ValidationError

from remit.store.config.settings import Settings, find_locale


@pytest.mark.parametrize(
    ("tag", "locale"),
    [(None, "en"), ("de", "de"), ("pt-BR", "pt_BR"), ("pt_br", "pt_BR"), ("de-CH-1996-x-a", "de_CH"), ("qqq", "en")],
)
def test_the_closest_locale_is_used(tag, locale):
    assert str(find_locale(Settings(language=tag).language)).startswith(locale)


def test_a_name_in_place_of_a_tag_is_refused():
    with pytest.raises(ValidationError, match='"German" is not a language tag'):
        Settings(language="German")


def test_loading_the_setting_does_not_import_babel():
    program = (
        "import sys; from remit.store.config.settings import Settings;"
        "Settings(language='de'); sys.exit('babel' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
