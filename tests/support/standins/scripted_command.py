"""An agent's command that does what a plan says, and logs all that it is given.

    scripted_command.py FOLDER AGENT [CRON_JOB]

It keeps nothing between turns, and sends with the real `send_to_PEER.sh`. FOLDER holds the plan,
which `tests/support/listener_plan.py` makes, and the log.
"""

import fcntl
import json
import os
import random
import re
import signal
import subprocess
import sys
import time

REQUEST = r"\[(?:Request|Message) (?P<id>\w+) from your teammate (?P<peer>\w+)"
RESULT = r"\[(?P<failed>FAILED )?[Rr]esult from (?P<peer>\w+) for your request (?P<id>\w+)"
SEND_EVENTS = {0: "confirmed send", 4: "unconfirmed send", 5: "unconfirmed send"}  # by exit code


def text_of(verb, name, job):
    """What asks for a job or answers it. A long one travels as a file, or on Discord in parts."""
    lines = (400 if name.endswith("0") else 900) if job.get("long_text") else 0
    return f"{verb} {name}" + "".join(f"\nLine {number} of {name}." for number in range(lines))


def understand(briefing):
    """What woke this turn."""
    woke = {"kind": "person", "id": "", "peer": ""}
    if heading := re.search(RESULT, briefing):
        kind = "failure" if heading["failed"] else "result"
        woke = {"kind": kind, "id": heading["id"], "peer": heading["peer"]}
    elif heading := re.search(REQUEST, briefing):
        woke = {"kind": "request", "id": heading["id"], "peer": heading["peer"]}
    opening = re.search(r"^(job|done) (\S+)", briefing, re.MULTILINE)
    verb, name = opening.groups() if opening else ("", "")
    return woke | {"verb": verb, "job": name, "again": "may have started this before" in briefing}


class Agent:
    def __init__(self, folder, me):
        self.folder, self.me = folder, me
        with open(f"{folder}/plan.json") as plan:
            self.jobs = json.load(plan)

    def log(self, event, **fields):
        with open(f"{self.folder}/log.jsonl", "ab", buffering=0) as log:
            log.write(json.dumps({"event": event, "agent": self.me, **fields}).encode() + b"\n")

    # --- A turn ---

    def take_turn(self, briefing):
        """Returns the answer to print."""
        self.make_sure_to_be_alone()
        woke = understand(briefing)
        name = woke["job"]
        job = self.jobs.get(name, {})
        is_whole = briefing.endswith(text_of(woke["verb"], name, job))
        self.log("turn", **woke, whole=is_whole, opening=briefing[:300])
        if woke["verb"] == "job":
            return self.work(name, job, woke["peer"])
        return self.answer_to(job["serves"]) if job.get("serves") else "NO_REPLY"

    def make_sure_to_be_alone(self):
        lock = os.open(f"{self.folder}/{self.me}.lock", os.O_RDWR | os.O_CREAT)
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # a fork does not inherit this kind
        except OSError:
            self.log("two at once")

    def work(self, name, job, asker):
        if job.get("stubborn"):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if job.get("in_background") and os.fork():
            return "NO_REPLY"
        time.sleep(job.get("seconds", 0))
        self.send_orders(job)
        if job.get("loop"):
            self.send(asker, f"job {name}", "--no-reply")
        if not job.get("wants_result"):
            return "NO_REPLY"
        if job.get("sends_result"):
            self.send(asker, self.answer_to(name), kill=job["kill"])
            return "NO_REPLY"
        return self.answer_to(name)

    def answer_to(self, name):
        return text_of("done", name, self.jobs[name])

    # --- Sending ---

    def send_orders(self, job):
        for order in job.get("orders", []):
            text = text_of("job", order["job"], self.jobs[order["job"]])
            self.send(order["to"], text, *order["flags"], kill=order["kill"])

    def send(self, peer, text, *flags, kill=None):
        """As a model would: after an unconfirmed post it may send again, or trust the keeper."""
        command = [f"{self.folder}/{self.me}/scripts/send_to_{peer}.sh", *flags, text]
        if kill:
            has_reported = self.start_and_kill(command, text, **kill)
            # Outside a turn, the same words after a reported post are rightly a new message.
            if has_reported and "TEAMWIRE_TURN" not in os.environ:
                return
        for _ in range(random.Random(text).choice([1, 2])):
            done = subprocess.run(command, capture_output=True, text=True)
            event = SEND_EVENTS.get(done.returncode, "refused send")
            self.log(event, text=text[:40], said=done.stdout + done.stderr)
            if event != "unconfirmed send":
                break

    def start_and_kill(self, command, text, after_post, seconds):
        """Kill a sender some time after its start or its post. True if it had reported a post."""
        sender = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        sign_of_post = f"{self.folder}/posted/{text.splitlines()[0]}"
        while after_post and sender.poll() is None and not os.path.exists(sign_of_post):
            time.sleep(0.002)
        time.sleep(seconds)
        sender.kill()
        report, _ = sender.communicate()
        if sender.returncode < 0:
            self.log("killed sender")
        return bool(report)


def main(folder, me, cron_job=None):
    agent = Agent(folder, me)
    if cron_job:
        agent.send_orders(agent.jobs[cron_job])
    else:
        print(agent.take_turn(sys.stdin.read()))


if __name__ == "__main__":
    main(*sys.argv[1:])
