"""rate_limit.py as a library: its rules on a made-up clock, then real files and processes."""

import fcntl
import importlib.util
import json
import os
import pickle
import pwd
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pytest

import rate_limit
from rate_limit import (
    BadRate,
    Hold,
    Line,
    LockBusy,
    RateLimiter,
    RateLimitError,
    Waiter,
    WaitTooLong,
    parse_rate,
)
from tests.support.hermes import wait_until

NOW = 1_800_000_000.0


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "limit"


class WouldSleep(Exception):
    pass


def delay_of(queue):
    """How long a newcomer would sleep, without sleeping."""

    def report(seconds):
        raise WouldSleep(seconds)

    try:
        queue.wait(float("inf"), sleep=report)
    except WouldSleep as stopped:
        return stopped.args[0]
    return 0


@contextmanager
def python(code, *arguments):
    command = [sys.executable, "-c", f"import sys, time, rate_limit\n{code}", *map(str, arguments)]
    with subprocess.Popen(
        command, cwd=Path(rate_limit.__file__).parent, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def assert_spaced(times, started, interval):
    """Holds on any machine, however loaded: the nth call cannot come before n intervals."""
    assert all(went >= started + n * interval - 0.001 for n, went in enumerate(sorted(times)))


@pytest.mark.parametrize(
    ("text", "interval"),
    [
        ("30/min", 2),
        (" 30 / Minute\r\n", 2),
        ("30 per minute", 2),
        ("30 RPM", 2),
        ("2/s", 0.5),
        ("0.5/sec", 2),
        ("1/5s", 5),
        ("10/2 minutes", 12),
        ("500/hour", 7.2),
        ("1000/day", 86.4),
    ],
)
def test_rates(text, interval):
    assert parse_rate(text) == pytest.approx(interval)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "30",
        "0/min",
        "-1/min",
        "nan/s",
        "inf/s",
        "1/0s",
        "1/ms",
        "fast",
        "1,5/s",
        "1..2/s",
        "9" * 10**6,
    ],
)
def test_bad_rates_are_refused_with_examples(text):
    with pytest.raises(ValueError, match="30/min, 2/s") as caught:
        parse_rate(text)
    assert len(str(caught.value)) < 200


def test_any_text_is_a_usable_rate_or_is_refused():
    pick = random.Random(1)
    pieces = [
        "0",
        "1",
        "30",
        ".",
        "/",
        " ",
        "per",
        "rp",
        "s",
        "m",
        "min",
        "h",
        "-",
        "e9",
        "nan",
        "٣",
        "²",
    ]
    accepted = 0
    for _ in range(20000):
        try:
            interval = parse_rate("".join(pick.choices(pieces, k=pick.randint(1, 5))))
        except BadRate:
            continue
        accepted += 1
        assert 0 < interval <= rate_limit.LONGEST
    assert accepted


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), "soon"])
def test_bad_lengths_of_time_are_refused(path, seconds):
    with pytest.raises(BadRate, match="as in 2 or 0.5"):
        RateLimiter(path, seconds)
    with pytest.raises(BadRate):
        RateLimiter(path, 1).cooldown(seconds)


def simulate(callers, calls, lateness=lambda: 0.0, at_call=lambda number, line: None):
    """Callers that ask again at once, at one call a second.

    Returns (time, caller) of each call, and the wake-ups.
    """
    saved, went, wakes = b"", [], 0
    sleepers = {caller: (NOW + caller / 1000, 0) for caller in range(callers)}
    while len(went) < calls:
        caller = min(sleepers, key=sleepers.get)
        now, ticket = sleepers[caller]
        line = Line.load(saved, now, now - NOW)
        ticket, delay = line.claim(ticket, 1.0, None)
        if not delay:
            went.append((now - NOW, caller))
            at_call(len(went), line)
        sleepers[caller] = (now + delay + lateness(), ticket) if delay else (now + 0.1, 0)
        saved, wakes = line.dump(), wakes + 1
    return went, wakes


def gaps(went):
    return [later - earlier for (earlier, _), (later, _) in pairwise(went)]


def test_callers_go_in_order_use_every_slot_and_do_not_poll():
    went, wakes = simulate(callers=16, calls=160)
    assert [caller for _, caller in went] == list(range(16)) * 10
    assert gaps(went) == pytest.approx([1] * 159, abs=1e-5)
    assert wakes <= 3 * 160 + 16


@pytest.mark.parametrize("seed", range(5))
def test_a_late_caller_never_crowds_the_next(seed):
    pick = random.Random(seed)
    went, _ = simulate(
        callers=8, calls=200, lateness=lambda: pick.choice([0, 0, 0.01, 0.2, 0.9, 3])
    )
    assert min(gaps(went)) >= 1 - 1e-5
    assert {caller for _, caller in went[-24:]} == set(range(8))


def test_a_cooldown_holds_those_already_waiting_and_they_resume_in_order():
    went, _ = simulate(
        callers=5, calls=10, at_call=lambda number, line: number == 2 and line.hold(30, "")
    )
    assert gaps(went) == pytest.approx([1, 30] + [1] * 7, abs=1e-5)
    assert [caller for _, caller in went] == list(range(5)) * 2


@pytest.mark.parametrize("jump", [-86400, -3, 3, 86400])
def test_setting_the_clock_changes_no_wait(path, monkeypatch, jump):
    paced, held, started = RateLimiter(path, 100), RateLimiter(f"{path}2", 1), time.monotonic()
    paced.wait()
    held.cooldown(300)
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + jump)
    for limiter, seconds in (paced, 100), (held, 300):
        delay = delay_of(limiter)
        assert seconds - (time.monotonic() - started) - 0.01 < delay <= seconds + 0.01


def test_after_a_suspend_overdue_waiters_still_go_one_at_a_time():
    line = Line(NOW, 50, last_call=NOW)
    tickets = [line.claim(0, 1, None)[0] for _ in range(5)]
    line.advance(NOW + 3600, 50 + 3600)
    delays = [line.claim(ticket, 1, None)[1] for ticket in reversed(tickets)]
    assert delays[0] == 0
    assert all(delays[1:])
    assert [waiter.ticket for waiter in line.waiters] == tickets[:-1]


def test_a_cooldown_runs_on_through_a_reboot():
    line = Line(NOW, 9000, holds=[Hold("", NOW + 7200, NOW)])
    assert Line.load(line.dump(), NOW + 3600, 20).cooldown == 3600


@pytest.mark.skipif(not rate_limit.BOOT, reason="this system does not name its boots")
def test_an_idle_hour_counts_though_the_clock_was_set_back_or_the_machine_restarted(monkeypatch):
    line = Line.load(b"", NOW, 50)
    line.hold(7200, "")
    assert Line.load(line.dump(), NOW + 10, 50 + 3600).cooldown == 3600
    monkeypatch.setattr(rate_limit, "BOOT", "the next")
    assert Line.load(line.dump(), NOW + 3600, 60).cooldown == 3600


def test_a_newcomer_stays_last_when_the_clock_is_set_back():
    line = Line(NOW, 50, last_call=NOW)
    first, _ = line.claim(0, 1, None)
    line.advance(NOW - 3600, 50)
    second, _ = line.claim(0, 1, None)
    assert [waiter.ticket for waiter in line.waiters] == [first, second]


def test_a_caller_kept_from_the_lock_keeps_its_place(path, monkeypatch):
    monkeypatch.setattr(rate_limit, "LOCK_PATIENCE", 0)
    limiter = RateLimiter(path, 100)
    limiter.wait()
    unlocks = [rate_limit.lock(f"{path}.lock")]

    def let_another_in_first(seconds):
        if not unlocks:
            raise WouldSleep(seconds)
        unlocks.pop()()
        limiter.update(lambda line: line.claim(0, 100, None))

    with pytest.raises(WouldSleep) as stopped:
        limiter.wait(sleep=let_another_in_first)
    assert stopped.value.args[0] <= 100


@pytest.mark.parametrize(("survivor", "turn"), [(0, 2), (1, 1), (19, 1)])
def test_a_newcomer_takes_a_turn_that_killed_waiters_left(survivor, turn):
    line = Line(NOW, last_call=NOW)
    for _ in range(20):
        line.claim(0, 1, None)
    line.waiters = [line.waiters[survivor]]
    line.claim(0, 1, None)
    assert line.waiters[-1].due - NOW == turn


def test_a_sleeper_goes_soon_after_its_cooldown_is_ended(path, monkeypatch):
    limiter, slept = RateLimiter(path, 1), []
    limiter.cooldown(500)
    monkeypatch.setattr(time, "sleep", lambda seconds: (slept.append(seconds), limiter.clear()))
    limiter.wait()
    assert slept == [5]


def test_the_time_spent_on_the_files_is_part_of_the_wait(path, monkeypatch):
    limiter, dump = RateLimiter(path, 100), Line.dump
    limiter.wait()
    clock, lag = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(lag))
    monkeypatch.setattr(Line, "dump", lambda line: lag.append(30) or dump(line))
    assert delay_of(limiter) <= 70


def test_threads_exclude_each_other(path):
    limiter, started = RateLimiter(path, 0.01), time.monotonic()

    def call(_):
        limiter.wait()
        return time.monotonic()

    with ThreadPoolExecutor(16) as pool:
        assert_spaced(pool.map(call, range(64)), started, 0.01)


def test_after_clear_nobody_waits_behind_those_asleep_for_the_cooldown(path):
    limiter = RateLimiter(path, 1)
    limiter.cooldown(500)
    with python("rate_limit.RateLimiter(sys.argv[1], 1).wait()", path):
        wait_until(lambda: limiter.status().waiting == 1)
        limiter.clear()
        assert delay_of(limiter) == 0


def test_context_manager_and_decorator_each_take_a_turn(path):
    limiter, started = RateLimiter(path, 0.05), time.monotonic()
    with limiter:
        times = [time.monotonic()]
    clock = limiter(lambda: time.monotonic())
    assert_spaced([*times, clock(), clock()], started, 0.05)


def test_the_lock_is_free_while_a_caller_sleeps_and_giving_up_frees_its_place(path):
    limiter = RateLimiter(path, 100)
    limiter.wait()

    def look_and_give_up(_):
        with open(f"{path}.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        raise InterruptedError(limiter.status().waiting)

    with pytest.raises(InterruptedError, match="^1$"):
        limiter.wait(sleep=look_and_give_up)
    assert limiter.status().waiting == 0


def test_a_live_holder_is_respected_and_a_killed_one_is_not(path, monkeypatch):
    monkeypatch.setattr(rate_limit, "LOCK_PATIENCE", 0.05)
    hold = "keep = rate_limit.lock(sys.argv[1]); print(flush=True); time.sleep(600)"
    with python(hold, f"{path}.lock") as holder:
        holder.stdout.readline()
        with pytest.raises(LockBusy, match="limit.lock"):
            RateLimiter(path, 1).wait(max_wait=0)
    assert delay_of(RateLimiter(path, 1)) == 0


@pytest.mark.parametrize("options", [[], ["--max-wait", "600"]])
def test_a_kept_lock_ends_the_wait_with_exit_75(path, monkeypatch, capsys, options):
    unlock = rate_limit.lock(f"{path}.lock")
    slept = []

    def sleep(seconds):
        slept.append(seconds)
        assert sum(slept) < 30, "it hangs"

    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))
    monkeypatch.setattr(time, "sleep", sleep)
    assert rate_limit.main(["wait", "--file", str(path), *options]) == 75
    assert "limit.lock locked" in capsys.readouterr().err
    unlock()


def test_a_killed_waiter_gives_up_its_place(path):
    limiter = RateLimiter(path, 100)
    limiter.wait()
    with python("rate_limit.RateLimiter(sys.argv[1], 100).wait()", path):
        wait_until(lambda: limiter.status().waiting == 1)
        assert delay_of(limiter) > 100
    assert limiter.status().waiting == 0
    assert delay_of(limiter) <= 100


def test_a_frozen_waiter_is_passed(path):
    limiter = RateLimiter(path, 0.1)
    stop = "lambda _: signal.raise_signal(signal.SIGSTOP)"
    freeze = f"rate_limit.RateLimiter(sys.argv[1], 0.5).wait(sleep={stop})"
    with python(f"import signal\nwhile True: {freeze}", path) as frozen:
        assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])
        limiter.wait(max_wait=30)
        assert limiter.status().waiting == 0


def test_the_status_file_is_one_timestamp_shared_with_the_polling_loop(path):
    limiter, before = RateLimiter(path, 100), time.time()
    path.parent.mkdir()
    path.write_bytes(b"\xef\xbb\xbf %f\r\n" % (before - 60))
    assert 30 < delay_of(limiter) <= 40.001
    RateLimiter(path, 1).wait()
    assert before <= float(path.read_text()) <= time.time()


def test_a_cooldown_holds_the_polling_loop_to_its_end_whatever_that_loops_interval(path):
    limiter, before = RateLimiter(path), time.time()
    limiter.cooldown(300)
    assert before + 299.999 <= float(path.read_text()) <= time.time() + 300
    limiter.clear()
    assert float(path.read_text()) <= time.time()


def test_after_a_call_of_the_polling_loop_the_next_turn_is_kept_for_our_waiter(path):
    limiter, theirs = RateLimiter(path, 100), round(time.time() - 1, 3)
    path.parent.mkdir()
    path.write_text(str(theirs))

    def look_and_give_up(seconds):
        limiter.status()
        raise InterruptedError(float(path.read_text()) - theirs, seconds)

    with pytest.raises(InterruptedError) as seen:
        limiter.wait(sleep=look_and_give_up)
    dated_ahead, our_sleep = seen.value.args
    assert dated_ahead > 0.01 and our_sleep <= 99.001
    line = Line(NOW, last_call=NOW - 1, was_outsider=True, waiters=[Waiter(2, NOW + 1, 1, "", 0)])
    assert line.claim(1, 1, None)[1] == 0 and line.time_to_publish() == NOW, (
        "and the one after that is open again"
    )


@pytest.mark.parametrize(
    "content", [b"", b"nan", b"inf", b"1e300", b"\xff\x00junk" * 5000, b"1798189577000"]
)
def test_a_garbled_status_file_costs_one_interval_at_most(path, content):
    RateLimiter(path).status()
    path.write_bytes(content)
    assert 90 < delay_of(RateLimiter(path, 100)) <= 100
    assert float(path.read_text()) <= time.time()


def test_a_file_or_folder_that_is_no_queue_is_left_as_it_is(tmp_path):
    brief, shared = tmp_path / "brief.md", tmp_path / "shared"
    brief.write_text("1. Build the page")
    shared.mkdir()
    shared.chmod(0o1777)
    before = {each: each.stat().st_mode for each in tmp_path.iterdir()}
    for limiter in 2 * [RateLimiter(brief), RateLimiter(shared)]:
        with pytest.raises(rate_limit.RateLimitError, match="is no queue"):
            limiter.wait()
    assert {each: each.stat().st_mode for each in tmp_path.iterdir()} == before
    assert brief.read_text() == "1. Build the page"


def test_a_garbled_queue_file_neither_wedges_nor_lets_a_call_through(path):
    limiter, queue_file = RateLimiter(path, 1000), Path(f"{path}.queue")
    limiter.wait()
    good = json.loads(queue_file.read_text())
    wrong = [None, "x", [], [[1]], float("nan"), float("inf"), -1, 10**400, [[1, 1e300, 1, "", 1]]]
    edits = [
        json.dumps(good | {key: value}) for key in good.keys() - {"version"} for value in wrong
    ]
    for content in ["", "[]", "7", "{}", "[" * 10**5, json.dumps(good)[:40], *edits]:
        path.write_text(str(time.time()))
        queue_file.write_text(content)
        assert 900 < delay_of(limiter) <= 1000, content


def test_a_newer_queue_file_is_left_alone(path):
    path.parent.mkdir()
    Path(f"{path}.queue").write_text('{"version": 2}')
    with pytest.raises(RateLimitError, match="newer rate_limit.py"):
        RateLimiter(path, 1).wait()
    assert Path(f"{path}.queue").read_text() == '{"version": 2}'


def test_a_cooldown_is_never_shortened_and_a_long_one_is_refused(path):
    limiter = RateLimiter(path, 1)
    assert limiter.cooldown(7200, "api.example") == 0
    assert limiter.cooldown(5, "other.example") > 7100
    assert limiter.status().cause == "api.example"
    with pytest.raises(WaitTooLong) as caught:
        limiter.wait()
    assert 7100 < pickle.loads(pickle.dumps(caught.value)).seconds <= 7200
    limiter.clear()
    assert delay_of(limiter) == 0


def test_status_lists_each_hold_and_its_next_test(path):
    limiter = RateLimiter(path, 1)
    limiter.cooldown(7200, "api.example big")
    limiter.cooldown(300, "other.example")
    _, big, other = str(limiter.status()).splitlines()
    assert big.startswith("  api.example big: hold ends at ") and "next test at " in big
    assert other.startswith("  other.example: hold ends at ") and "test" not in other


def test_the_released_script_keeps_to_our_holds_and_can_end_them(path, released_code):
    def released(*arguments):
        command = [sys.executable, released_code / "rate_limit.py", *arguments, "--file", path]
        return subprocess.run(command, capture_output=True, timeout=120).returncode

    limiter = RateLimiter(path, 0.001)
    limiter.cooldown(7200, "api.example big")
    assert released("wait") == 75
    with pytest.raises(WaitTooLong):
        limiter.wait(scope="api.example big")
    limiter.wait(scope="api.example small")
    assert (released("clear"), released("wait")) == (0, 0)
    assert limiter.status().holds == ()


def test_the_script_can_be_loaded_by_its_path(path):
    spec = importlib.util.spec_from_file_location("copied", rate_limit.__file__)
    spec.loader.exec_module(copied := importlib.util.module_from_spec(spec))
    assert delay_of(copied.RateLimiter(path, 100)) == 0 < delay_of(RateLimiter(path, 100))


def test_the_default_file_is_in_the_true_home(monkeypatch, tmp_path):
    monkeypatch.delenv("HERMES_REAL_HOME", raising=False)
    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "oak"))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert rate_limit.default_file() == tmp_path / ".hermes/api_rate_limit"
    monkeypatch.setenv("HOME", str(tmp_path / "oak/home"))
    assert rate_limit.default_file() == Path(
        pwd.getpwuid(os.getuid()).pw_dir, ".hermes/api_rate_limit"
    )
    monkeypatch.setenv("HERMES_REAL_HOME", str(tmp_path / "true"))
    assert rate_limit.default_file() == tmp_path / "true/.hermes/api_rate_limit"
