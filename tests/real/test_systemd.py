"""The package on a booted Debian, by the commands of the manual.

The tests are one operator's story on one machine, in order. Each needs only `machine` as the
five-minute steps leave it, except that the last removes the package.
"""

import re
from contextlib import contextmanager

import pytest

from harness.guard import new_token
from harness.manual import REPOSITORY, code_blocks
from harness.package import build_package
from harness.process import wait_for
from harness.service import (
    AUDIT_LOG,
    PAGE,
    SETTINGS,
    call,
    is_guarded,
    load,
    machine_with_agent,
    main_pid,
    metric,
    start_agent,
    steps,
    wait_for_more,
)

RELOAD, FOLLOW_ADDRESSES = steps("Change the settings")
[VERIFY] = steps("Verify the chain", "operate.md")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    with machine_with_agent(tmp_path_factory.mktemp("machine")) as machine:
        build_package(machine.file("/root"), revision=1)
        assert call(machine, PAGE) == "200", "before the guard, a page reaches the agent"
        [five_minutes] = code_blocks("../README.md", "sh", "Run it as a service")
        assert [five_minutes] == steps("Five minutes")
        machine.run(five_minutes)
        yield machine


@pytest.fixture
def machine(installed):
    cursor = installed.output("journalctl --lines 0 --show-cursor").rpartition(" ")[2]
    installed.journal = lambda: installed.output(f"journalctl --after-cursor '{cursor}'")
    yield installed
    print(installed.journal()[-6000:])


def permissions(machine):
    return machine.output(f"stat --format '%U:%G %a' {SETTINGS}")


def settle(machine):
    wait_for(lambda: not machine.output("systemctl list-jobs --no-legend"), "systemd's jobs")


@contextmanager
def edited(machine, old, new):
    """Changes the settings file for a while, and then restarts the guard on the old one."""
    file = machine.file(SETTINGS)
    before = file.read_text()
    assert old in before
    file.write_text(before.replace(old, new))
    try:
        yield
    finally:
        file.write_text(before)
        machine.run(FOLLOW_ADDRESSES)


@contextmanager
def socket_unit(machine):
    machine.run(*steps("Hold the port across restarts"))
    try:
        yield
    finally:
        machine.run("systemctl disable --now a2a-guard.socket; systemctl restart a2a-guard")


def test_five_minutes_guard_the_agents_own_port(machine):
    assert machine.output(f"stat --format %U /proc/{main_pid(machine)}") == "a2a-guard"
    assert metric(machine, "a2a_guard_bypass_open") == 0
    assert metric(machine, "process_start_time_seconds") > 0
    warnings = machine.output("journalctl --quiet --unit a2a-guard --priority warning").splitlines()
    # The real machine's limit on open files binds this one too, and doctor's probes are refused.
    # The agent's card links to its documentation, which the settings do not list.
    expected = ["fewer connections fit", "a2a-guard-doctor.invalid", "GET /docs"]
    assert [line for line in warnings if not any(text in line for text in expected)] == []
    assert is_guarded(machine)


def test_the_package_has_its_files(machine):
    assert machine.output("stat --format '%U:%G %a' /etc/a2a-guard") == "root:a2a-guard 2750"
    assert machine.output("stat --format '%U %a' /var/lib/a2a-guard") == "a2a-guard 700"
    assert machine.output("dpkg-query --show --showformat '${Conffiles}' a2a-guard") == ""
    assert {
        "/usr/share/man/man1/a2a-guard.1.gz",
        "/usr/share/man/man1/a2a-guard-seal.1.gz",
        "/usr/share/bash-completion/completions/a2a-guard",
        "/usr/share/fish/vendor_completions.d/a2a-guard.fish",
        "/usr/share/zsh/vendor-completions/_a2a-guard",
        "/usr/share/doc/a2a-guard/docs/deploy.md",
        "/usr/share/a2a-guard/prometheus/a2a-guard.rules.yml",
        "/usr/share/a2a-guard/grafana/a2a-guard.json",
    } <= set(machine.output("dpkg --listfiles a2a-guard").split())


def test_the_units_are_sound_and_hardened(machine):
    units = "a2a-guard.service a2a-guard.socket a2a-guard-seal.service nftables.service"
    units += " a2a-guard@notes.service a2a-guard-seal@notes.service"
    assert machine.output(f"systemd-analyze verify --man=no {units} 2>&1") == ""
    report = machine.output(*steps("Failures and hardening"))
    assert float(re.search(r"Overall exposure level.*: ([\d.]+)", report)[1]) <= 1.5


def test_a_refusal_is_in_the_journal_and_the_audit_log(machine):
    [by_field] = steps("Read the log", "operate.md")
    assert call(machine, PAGE) == "403"
    wait_for(lambda: "refused" in machine.output(by_field), "the journal entry")
    wait_for(lambda: "browser_origin" in machine.file(AUDIT_LOG).read_text(), "the audit record")
    machine.run(VERIFY)


def test_reload_applies_good_settings_and_keeps_them_over_bad_ones(machine):
    pid, host = main_pid(machine), "Host: agent.example"
    assert call(machine, host) == "403"
    with edited(machine, "version = 1", 'doors.hosts = ["agent.example"]'):
        machine.run(RELOAD)
        wait_for(lambda: call(machine, host) == "200", "the new settings")

        file = machine.file(SETTINGS)
        good = file.read_text()
        file.write_text(good.replace("hosts = [", "hots = ["))
        assert machine.run(RELOAD, check=False).returncode != 0
        wait_for(lambda: metric(machine, "a2a_guard_reload_failed") == 1, "the gauge to rise")
        wait_for(lambda: re.search(r"config.toml:\d+: .*hots", machine.journal()), "the cause")
        assert call(machine, host) == "200"

        file.write_text(good)
        machine.run(RELOAD)
        wait_for(lambda: metric(machine, "a2a_guard_reload_failed") == 0, "the gauge to fall")
        assert main_pid(machine) == pid


def test_a_peer_is_added_without_a_restart(machine):
    before = permissions(machine)
    with edited(machine, "", ""):
        token = machine.output(*steps("Add a peer"))
        wait_for(lambda: call(machine) == "401", "token mode")
        assert call(machine, f"Authorization: Bearer {token}") == "200"
        assert permissions(machine) == before


def test_the_seal_follows_a_new_address(machine):
    with edited(machine, ":9902", ":9903"):
        machine.run(FOLLOW_ADDRESSES)
        assert is_guarded(machine)


def test_bad_settings_stop_the_guard_once_and_leave_the_port_closed(machine):
    with edited(machine, "version = 1", "hots = 1"):
        assert machine.run("systemctl restart a2a-guard", check=False).returncode != 0
        # A unit that waits for its next try is `activating`.
        assert machine.show("a2a-guard", "ActiveState") == "failed"
        assert machine.show("a2a-guard", "ExecMainStatus") == "2"
        assert call(machine) == "000"


@contextmanager
def variables(machine, text):
    file = machine.file("/etc/a2a-guard/environment")
    file.write_text(text)
    file.chmod(0o600)
    try:
        yield machine.run("systemctl restart a2a-guard", check=False)
    finally:
        file.unlink()
        machine.run("systemctl restart a2a-guard")


def test_variables_are_read_as_an_editor_saves_them(machine):
    token = new_token()
    with variables(machine, f'# peers\r\n\r\n A2A_PEER_TOKENS = "alice:{token}" \r\n'):
        assert (call(machine), call(machine, f"Authorization: Bearer {token}")) == ("401", "200")


@pytest.mark.parametrize("start", ["export ", "\ufeff"], ids=["export", "byte-order mark"])
def test_a_line_that_systemd_skips_does_not_start_the_guard_without_tokens(start, machine):
    with variables(machine, f"{start}A2A_PEER_TOKENS=alice:{new_token()}\n") as restart:
        assert restart.returncode != 0
        assert machine.show("a2a-guard", "ActiveState") == "failed"
        wait_for(lambda: "as NAME=value" in machine.journal(), "the cause")


def test_the_guard_keeps_trying_while_its_port_is_taken(machine):
    machine.run("""
        systemctl stop a2a-guard
        systemd-run --unit squatter --socket-property ListenStream=127.0.0.1:9902 sleep 600""")
    assert machine.run("systemctl start a2a-guard", check=False).returncode != 0
    machine.run("systemctl stop squatter.socket")
    wait_for_recovery(machine, old_pid=None)


def test_restarts_under_load_fail_no_call(machine):
    for step in steps("Variables"):
        machine.run(step)
    with socket_unit(machine), load(machine) as statuses:
        pids = set()
        for _ in range(5):
            wait_for_more(statuses)
            machine.run("systemctl restart a2a-guard")
            pids.add(main_pid(machine))
        wait_for_more(statuses)
    assert len(pids) == 5
    assert set(statuses()) == {"200"}


def test_with_bad_settings_the_socket_keeps_the_port_and_starts_no_loop(machine):
    with socket_unit(machine), edited(machine, "version = 1", "hots = 1"):
        machine.run("systemctl stop a2a-guard")
        assert [call(machine) for _ in range(25)] == ["000"] * 25
        wait_for(lambda: machine.show("a2a-guard.socket", "SubState") == "listening", "the socket")
        assert 1 <= machine.journal().count("unknown key `hots`") <= 25


def test_a_wide_socket_needs_tokens(machine):
    with socket_unit(machine):
        machine.run("""
            sed -i s/127.0.0.1/0.0.0.0/ /etc/systemd/system/a2a-guard.socket.d/address.conf
            systemctl daemon-reload
            systemctl stop a2a-guard
            systemctl restart a2a-guard.socket""")
        assert machine.run("systemctl start a2a-guard", check=False).returncode != 0
        assert machine.show("a2a-guard", "ActiveState") == "failed"
        wait_for(lambda: re.search(r"a2a-guard: .*0\.0\.0\.0:9902", machine.journal()), "the cause")


def wait_for_recovery(machine, old_pid):
    wait_for(lambda: main_pid(machine) not in ("0", old_pid), "a new guard", seconds=60)
    wait_for(lambda: machine.show("a2a-guard", "SubState") == "running", "it to be ready")
    assert is_guarded(machine)


def test_the_guard_comes_back_from_sigkill_every_time(machine):
    # systemd's default would give up after five.
    for _ in range(6):
        pid = main_pid(machine)
        machine.run(f"kill -KILL {pid}")
        wait_for_recovery(machine, pid)
    machine.run(VERIFY)


def test_the_watchdog_spares_a_live_guard_and_replaces_a_frozen_one(machine):
    assert machine.show("a2a-guard", "WatchdogUSec") == "30s"
    drop_in = "/run/systemd/system/a2a-guard.service.d"
    restart = "systemctl daemon-reload; systemctl restart a2a-guard"
    machine.run(f"""
        mkdir {drop_in}
        printf '[Service]\\nWatchdogSec=4\\n' >{drop_in}/short.conf
        {restart}""")
    pid = main_pid(machine)

    def microseconds(event):
        return int(machine.show("a2a-guard", f"{event}TimestampMonotonic"))

    ready = microseconds("ActiveEnter")
    wait_for(lambda: microseconds("Watchdog") > ready + 5e6, "a sign of life after the limit")
    assert main_pid(machine) == pid
    machine.run(f"kill -STOP {pid}")
    wait_for_recovery(machine, pid)
    assert "Watchdog timeout" in machine.journal()
    machine.run(f"rm -r {drop_in}; {restart}")


def test_the_seal_outlives_nftables(machine):
    for verb in ["start", "reload", "restart", "stop"]:
        machine.run(f"nft add table inet witness; systemctl {verb} nftables")
        settle(machine)
        assert "witness" not in machine.output("nft list tables"), f"{verb} flushes every table"
        assert is_guarded(machine), verb

    machine.run("nft flush ruleset")
    assert call(machine, PAGE) == "200"
    machine.run(*steps("The seal's unit"))
    assert is_guarded(machine)


def test_nftables_does_not_bring_back_a_stopped_seal(machine):
    machine.run("systemctl stop a2a-guard-seal")
    assert call(machine, PAGE) == "200"
    machine.run("systemctl start nftables; systemctl reload nftables; systemctl stop nftables")
    settle(machine)
    assert machine.output("nft list tables") == ""
    machine.run("systemctl start a2a-guard-seal")


def test_at_boot_the_seal_is_there_before_any_ordinary_service(machine):
    machine.file("/etc/systemd/system/early.service").write_text(
        "[Service]\nType=oneshot\nExecStart=nft list ruleset\nStandardOutput=file:/root/early\n"
        "[Install]\nWantedBy=multi-user.target\n"
    )
    machine.run("systemctl enable early nftables")
    machine.agent.stop()
    machine.power_off()
    machine.boot()
    machine.agent = start_agent(machine)
    assert "9902" in machine.file("/root/early").read_text()
    assert machine.show("nftables", "ActiveState") == "active"
    assert is_guarded(machine)


@pytest.fixture(scope="module")
def instances(installed):
    """Two more guards: `notes` before an agent on port 8000, and `mail` before one on 8100."""
    [notes] = steps("Several agents")
    with start_agent(installed, 8000), start_agent(installed, 8100):
        installed.run(notes)
        installed.run(notes.replace("notes", "mail").replace(":80", ":81"))
        yield


def test_each_instance_has_its_own_settings_state_and_seal(machine, instances):
    assert [is_guarded(machine, port) for port in (8000, 8100, 9900)] == [True] * 3
    token = machine.output("a2a-guard peer add carol --config /etc/a2a-guard/mail.toml")
    machine.run("systemctl reload a2a-guard@mail")
    wait_for(lambda: call(machine, port=8100) == "401", "token mode")
    assert call(machine, f"Authorization: Bearer {token}", port=8100) == "200"
    mail, notes = (
        machine.file(f"/var/lib/a2a-guard@{name}/audit.jsonl") for name in ["mail", "notes"]
    )
    wait_for(lambda: "carol" in mail.read_text(), "the audit record")
    assert "carol" not in notes.read_text()

    machine.run("systemctl stop a2a-guard-seal@mail")
    assert call(machine, PAGE, port=8100) == "200"
    assert [is_guarded(machine, port) for port in (8000, 9900)] == [True] * 2
    for verb in ["start", "reload", "stop"]:
        machine.run(f"systemctl {verb} nftables")
        settle(machine)
        assert re.findall(r"\d+(?=_to_)", machine.output("nft list tables | sort")) == [
            "8000",
            "9900",
        ], verb
    machine.run("systemctl start a2a-guard-seal@mail")


@pytest.mark.parametrize("name", ["a2a-guard", "a2a-guard-seal"])
def test_a_template_differs_from_its_unit_only_by_the_instances_names(name):
    template = (REPOSITORY / f"systemd/{name}@.service").read_text()
    for own, plain in {" (%i)": "", "@%i": "", "%i.toml": "config.toml", "%i.": ""}.items():
        template = template.replace(own, plain)
    assert template == (REPOSITORY / f"systemd/{name}.service").read_text()


def test_an_upgrade_under_load_keeps_settings_state_and_seal(machine, instances):
    machine.run("systemctl stop a2a-guard@mail")
    machine.run(steps("Variables")[0] + "rm a2a-guard_*.deb")
    build_package(machine.file("/root"), revision=2)
    settings, audit = machine.file(SETTINGS).read_text(), machine.file(AUDIT_LOG).read_text()
    changed = machine.file(SETTINGS).stat().st_ctime_ns
    sealed_since = machine.show("a2a-guard-seal", "ActiveEnterTimestampMonotonic")
    with socket_unit(machine), load(machine) as statuses:
        pids = {unit: main_pid(machine, unit) for unit in ["a2a-guard", "a2a-guard@notes"]}
        machine.run(steps("Five minutes")[0].splitlines()[0])
        for unit, pid in pids.items():
            assert main_pid(machine, unit) not in ("0", pid)
        assert main_pid(machine, "a2a-guard@mail") == "0"
        wait_for_more(statuses)
    assert set(statuses()) == {"200"}
    assert machine.output("dpkg-query --show a2a-guard").endswith("-2")
    assert machine.file(SETTINGS).read_text() == settings
    assert machine.file(SETTINGS).stat().st_ctime_ns == changed
    assert audit
    assert machine.file(AUDIT_LOG).read_text().startswith(audit)
    assert machine.show("a2a-guard-seal", "ActiveEnterTimestampMonotonic") == sealed_since
    assert is_guarded(machine)


def test_remove_keeps_settings_and_state_and_purge_deletes_them(machine, instances):
    remove, purge = steps("Upgrade and remove", "operate.md")
    machine.run(remove)
    assert call(machine, PAGE) == "200"
    assert "a2a_guard" not in machine.output("nft list ruleset")
    for unit in ["a2a-guard", "a2a-guard@notes"]:
        assert machine.show(unit, "ActiveState") == "inactive"
    assert machine.output("find /etc/systemd -type l -name 'a2a-guard*'") == ""
    assert machine.file(SETTINGS).exists()
    assert machine.file(AUDIT_LOG).exists()

    machine.run(purge)
    assert not machine.file(SETTINGS).exists()
    assert machine.output("find /etc/a2a-guard -name '*.toml' || true") == ""
    assert machine.output("find /var/lib -maxdepth 1 -name 'a2a-guard*'") == ""
    assert "a2a-guard" not in machine.output("dpkg-statoverride --list || true")
