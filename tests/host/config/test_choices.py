"""A wrong value for a key that is a choice gets the right ones in its error."""

import pytest

from hookfold.host import ConfigError


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ('[plugins]\nisolation = "Tier"', 'it is "auto", "plugin" or "tier"'),
        ('[plugin.p]\nmode = "shadows"', 'it is "enforce" or "shadow"'),
        ("[plugin.p]\nmode = true", 'it is "enforce" or "shadow"'),
        ('[plugin.p]\nfail = "close"', 'it is "closed" or "open"'),
        ('[classic]\nfail = ""', 'it is "closed" or "open"'),
        ("[plugin.p]\nenabled = 1", "enabled`"),
    ],
)
async def test_the_error_lists_the_choices(lab, text, ending):
    with pytest.raises(ConfigError, match=f"{ending}$"):
        await lab.once(config=lab.write("hookfold.toml", text))
