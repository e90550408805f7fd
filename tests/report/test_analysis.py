"""What `report` finds, and what it leaves alone. Each case runs with a team file and without."""

import pytest

from tests.support.report_chats import LOGIN_FAILED, RATE_LIMITED, group_fixture  # noqa: F401

COURTESIES = ["thanks!", "you're welcome", "noted", "👍", "got it", "bye for now"]


@pytest.fixture(params=["roster", "no roster"])
def chat(request, group):
    if request.param == "roster":
        group.roster()
    group.opening = group.say("owner", "@oak_bot build me a login page")
    return group


def handoff(chat, number=1):
    return chat.volley([f"Build step {number}.", f"Step {number} is built, in file{number}.py."])


def test_a_courtesy_loop_is_traced_to_the_result_that_set_it_off(chat):
    _, result = handoff(chat)
    loop = chat.volley(COURTESIES)
    [finding] = chat.findings()
    assert (finding["kind"], finding["trigger"], finding["message_ids"]) == ("loop", result, loop)
    assert finding["agents"] == ["oak", "pine"] and "apply" in finding["remedy"]
    assert [item["id"] for item in finding["evidence"][:2]] == [chat.opening, result]


@pytest.mark.parametrize(
    "texts",
    [
        ["Is the build green?", "Which build?"] * 5,
        [f"Thanks for the {word} update! Let me know if you need more." for word in "abcdefg"],
        [f"Here is fresh thought number {n}." for n in range(130)],
    ],
    ids=["repeats", "pleasantries", "slow and freshly worded"],
)
def test_other_loops(chat, texts):
    chat.volley(texts)
    assert [finding["kind"] for finding in chat.findings()] == ["loop"]


def test_a_ring_is_one_loop(chat):
    chat.volley(COURTESIES * 2, between=("oak", "pine", "elm"))
    assert [finding["agents"] for finding in chat.findings()] == [["oak", "pine", "elm"]]


@pytest.mark.parametrize("by_reply", [True, False])
def test_a_loop_needs_no_mentions(chat, by_reply):
    _, last = handoff(chat)
    for who, text in zip(["oak", "pine"] * 3, COURTESIES, strict=True):
        last = (
            chat.say(who, text, after=90, reply_to=last)
            if by_reply
            else chat.say(who, text, after=5)
        )
    assert len(chat.findings("loop")) == 1


def test_a_loop_goes_on_through_stop_and_another_comes_later(chat):
    chat.volley(COURTESIES)
    chat.say("owner", "stop!", after=5)
    chat.volley(COURTESIES)
    second = chat.say("owner", "@oak_bot say hello to pine", after=3600)
    chat.volley(COURTESIES)
    assert [(f["trigger"], len(f["message_ids"])) for f in chat.findings()] == [
        (chat.opening, 12),
        (second, 6),
    ]


def test_a_long_polite_job_is_healthy(chat):
    for number in range(30):
        handoff(chat, number)
        chat.volley(["Thanks!", "You're welcome."])
    chat.say("owner", "lovely", after=7200)
    report = chat.report()
    assert report["findings"] == []
    assert report["chats"][0]["handoffs"] == {"answered": 30, "unanswered": 0, "open": 0}


def test_a_job_in_stock_phrases_is_healthy(chat):
    for step in range(8):
        for peer, verb in ("pine", "Design"), ("pine", "Build"), ("elm", "Test"):
            chat.volley([f"{verb} step {step}.", "Done."], between=("oak", peer))
    assert chat.findings() == []


def test_a_scheduled_job_is_healthy(chat):
    for _ in range(70):
        chat.now += 3600
        chat.volley(["Run the backup.", "Done."])
    assert chat.findings() == []


@pytest.mark.parametrize(("tasks", "kinds"), [("abcdefg", []), ("a" * 7, ["loop"])])
def test_a_frequent_job_is_no_loop_while_each_run_is_a_task(chat, tasks, kinds):
    for number, task in enumerate(tasks):
        chat.send("oak", "pine", f"request a{number} task {task}", "Check the site.", after=300)
        chat.send("pine", "oak", f"result a{number} task {task}", "It is up.")
    assert [finding["kind"] for finding in chat.findings()] == kinds


def test_people_may_do_all_that_agents_may_not(group):
    group.names = {"owner": "Talbot", "guest": "Abbot"}
    for text in [
        *COURTESIES * 5,
        *["HTTP 429: Too Many Requests"] * 4,
        "@gif_bot cats",
        RATE_LIMITED,
    ]:
        group.say(
            "guest", "ok", after=1, reply_to=group.say("owner", text, after=1, edited_after=30)
        )
    group.say("owner", "anyone?", after=86400)
    report = group.report()
    assert report["findings"] == [] and report["chats"][0]["agents"] == []


@pytest.mark.parametrize(
    ("posts", "titles"), [(20, []), (21, ["Burst of 21 messages in a minute"])]
)
def test_a_burst_is_over_twenty_messages_in_a_minute(chat, posts, titles):
    for number in range(posts):
        chat.say("oak", f"Reading file {number}", after=2)
    assert [finding["title"] for finding in chat.findings()] == titles


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (RATE_LIMITED, "storm_429"),
        ("❌ Rate limited after 3 retries — HTTP 429: slow down", "storm_429"),
        ("API call failed after 3 retries: Error code: 429 - {'error': {}}", "storm_429"),
        ("Sorry, I encountered an unexpected error. You are being rate-limited.", "storm_429"),
        (LOGIN_FAILED, "storm_401"),
        (LOGIN_FAILED.replace(" ", "\xa0"), "storm_401"),
        ("❌ Non-retryable error (HTTP 401): invalid_grant", "storm_401"),
        (
            "Sorry, I encountered an unexpected error. Check your API key or run `claude /login`",
            "storm_401",
        ),
        ("401 Unauthorized", "storm_401"),
        ("HTTP 429 means that a client sent too much.", None),
        ("I added a test for the 401 and 429 paths.", None),
        ("429 tests pass", None),
    ],
)
def test_storms(chat, text, kind):
    handoff(chat)
    chat.say("oak", text)
    errors = [
        chat.say(who, text, after=after)
        for who, after in [("oak", 3600), ("pine", 40), ("oak", 40)]
    ]
    assert [(f["kind"], f["message_ids"]) for f in chat.findings()] == (
        [(kind, errors)] if kind else []
    )


@pytest.mark.parametrize(
    ("text", "fields", "early"),
    [
        ("Build the page, but keep the old form.", {"edited_after": 30}, True),
        ("Build the page, but ▉", {}, True),
        ("Build the page, but (1/2)", {}, True),
        ("Build the page. (2/2)", {}, False),
        ("Build the page.", {"edited_after": 5}, False),
        ("Build the page.", {"edited_after": 7200}, False),
        (
            "Build the page.",
            {"edited_after": 30, "reactions": [{"type": "emoji", "count": 1}]},
            False,
        ),
    ],
)
def test_replies_to_half_written_messages(chat, text, fields, early):
    draft = chat.say("oak", f"@pine_bot {text}", **fields)
    reply = chat.say("pine", "@oak_bot The form is replaced.", after=10)
    found = [(f["kind"], f["trigger"], f["message_ids"]) for f in chat.findings()]
    assert found == [("half_written", draft, [reply])] * early


@pytest.mark.parametrize("response", [None, "@oak_bot on it", RATE_LIMITED])
def test_a_handoff_that_nobody_answered(chat, response):
    handoff(chat)
    request = chat.say("oak", "@elm_bot Test the page.")
    if response:
        chat.say("elm", response)
    chat.say("owner", "any news?", after=7200)
    [finding] = chat.findings()
    assert (finding["kind"], finding["message_ids"]) == ("unanswered", [request])
    assert "elm" in finding["title"]


def test_a_recent_handoff_is_only_open(chat):
    chat.say("oak", "@pine_bot Build the page.")
    report = chat.report()
    assert report["findings"] == [] and "look at" in report["chats"][0]["notes"][-1]


def test_a_report_after_progress_is_no_new_request(chat):
    chat.say("oak", "@pine_bot Build the page.")
    chat.say("pine", "Starting with the layout.")
    chat.say("pine", "@oak_bot The page is in index.html.", after=1800)
    chat.say("owner", "good", after=7200)
    assert chat.findings() == []


def test_tracked_handoffs_pair_by_id(chat):
    lost = chat.send("oak", "pine", "request a1 task t", "First job.")
    chat.send("oak", "pine", "request a2 task t", "Second job.")
    chat.send("oak", "elm", "request a3 task t reply no", "For the record.")
    chat.send("oak", "pine", "request a1 task t attempt 2", "First job.")
    chat.send("pine", "oak", "result a2 task t", "Second is done.")
    chat.send("pine", "oak", "receipt a1 status held")
    chat.say("owner", "hm", after=1800)
    assert chat.findings() == []
    chat.say("owner", "well?", after=3600)
    [finding] = chat.findings()
    assert finding["message_ids"] == [lost] and "/team resume" in finding["remedy"]


@pytest.mark.parametrize(
    ("fields", "lost"), [("", 2), ("covers b111", 1), ("status failed cancelled person", 0)]
)
def test_a_result_answers_the_corrections_that_it_covers(chat, fields, lost):
    chat.send("oak", "pine", "request a1 task t", "Draw an icon.")
    amendments = [
        chat.send("oak", "pine", f"request {name} task t amends a1", text)
        for name, text in [("b222b", "In red."), ("b111b", "Make it 128 wide.")]
    ]
    chat.send("pine", "oak", f"result a1 task t {fields}", "Here it is.")
    chat.say("owner", "good", after=7200)
    unanswered = [number for finding in chat.findings() for number in finding["message_ids"]]
    assert unanswered == amendments[:lost]


def test_agents_are_recognised_under_any_display_name(group):
    group.names = {"oak": "调度", "pine": "Maple"}
    group.say("owner", "@oak_bot start")
    group.volley(COURTESIES)
    agents = group.report()["chats"][0]["agents"]
    assert [(agent["id"], agent["username"]) for agent in agents] == [
        ("101", "oak_bot"),
        ("102", "pine_bot"),
    ]


def test_a_person_who_asks_after_a_silent_bot_is_not_that_bot(group):
    group.say("owner", "@oak_bot start")
    for attempt in range(4):
        group.say("oak", f"@elm_bot Test build {attempt}.")
        group.say("owner", "anything?")
    group.say("owner", "nothing", after=7200)
    assert [finding["title"] for finding in group.findings()] == [
        "No answer from @elm_bot to 4 handoffs"
    ]


def test_another_teams_file_is_not_used(group):
    (group.folder / "agents.env").write_text("TEAM_AGENTS=fir\nFIR_BOT_ID=999\n")
    group.volley(COURTESIES)
    report = group.report()
    assert len(report["findings"]) == 1 and report["chats"][0]["replay"] is None
