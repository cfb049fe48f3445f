"""Every command gets the loader's answer to "what would load?", and several files may list one shipped plugin."""

import pytest
from homes import SECRET
from support import LS, hookfold

from hookfold.host import LoadError

PROVIDER = """
def register(on, options):
    @on.provide("kv.get")
    async def get(api, e):
        return 1
"""


@pytest.mark.slow
async def test_audit_and_a_host_agree_that_two_plugins_cannot_provide_one_call(lab):
    first, second = (lab.plugin(name, PROVIDER) for name in ("first", "second"))
    managed = lab.write("managed.toml", f'[plugins]\nappend = ["{first}", "{second}"]')
    with pytest.raises(LoadError, match=r"kv\.get is provided already"):
        await lab.once(managed=managed)
    done = hookfold("audit", "--json", "--managed", managed)
    assert done.returncode == 1 and "kv.get is provided already" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("lenient", ["managed", "user"])
async def test_each_files_copy_of_a_shipped_guard_runs_with_that_files_table_alone(lab, lenient):
    texts = {
        "managed": '[plugins]\nappend = ["shell-guard@builtin"]\n',
        "user": '[plugins]\nuser = ["shell-guard@builtin"]\n',
    }
    texts[lenient] += '[plugin.shell-guard]\nmode = "shadow"'
    files = {author: lab.write(f"{author}.toml", text) for author, text in texts.items()}
    async with lab.open(files["user"], managed=files["managed"], run=lab.core) as host:
        modes = {plugin.tier: plugin.mode for plugin in host.plugins if plugin.name == "shell-guard"}
        for command in ("git reset --hard", "ls"):
            await host.call_tool(LS | {"command": command})
    assert modes == {"user": "enforce", "append": "enforce"} | {"user" if lenient == "user" else "append": "shadow"}
    assert lab.ran == ["ls"]


@pytest.mark.slow
async def test_two_copies_of_secrets_mask_a_secret_once(lab):
    managed = lab.write("managed.toml", '[plugins]\nprepend = ["secrets@builtin"]')
    async with lab.open(lab.write("user.toml", '[plugins]\nuser = ["secrets@builtin"]'), managed=managed) as host:
        settled = await host.call_tool(LS, run=lambda e: {"result": f"token={SECRET}"})
    assert settled.result == {"result": "token=[masked: github-token]"}
