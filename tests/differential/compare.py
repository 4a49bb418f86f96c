"""Whether belfry's reply and Redis's are the same, as far as Redis defines its own."""

import re

# How far apart the two servers may be in a reply that depends on the clock.
TOLERANCE_SECONDS = 120
# The commands that reply with times, and how many of their units make a second.
TIMES = {
    **dict.fromkeys(["TTL", "EXPIRETIME", "HTTL", "HEXPIRETIME"], 1),
    **dict.fromkeys(["PTTL", "PEXPIRETIME", "HPTTL", "HPEXPIRETIME"], 1000),
}
UNORDERED = {"KEYS", "HKEYS", "HVALS", "HRANDFIELD", "ZRANDMEMBER"}
UNORDERED |= {"SMEMBERS", "SINTER", "SUNION", "SDIFF", "SPOP", "SRANDMEMBER"}
# In XINFO's maps: times in milliseconds, and figures of Redis's own layout.
TIME_FIELDS = {b"idle", b"inactive", b"seen-time", b"active-time"}
LAYOUT_FIELDS = {b"radix-tree-keys", b"radix-tree-nodes"}
LOOSE_SCORE = re.compile(rb"-0|-?[\d.]{16,}(e[-+]\d+)?")


def comparable(command, reply):
    """The reply, with whatever Redis leaves unordered put in order."""
    kind, content = reply
    if kind == "-":
        # Errors that quote the client differ in how they show bytes that are not text.
        return kind, re.match(rb"[ -~]*", content)[0]
    if not isinstance(content, list):
        return reply
    if command[0] in ("SCAN", "SSCAN", "HSCAN", "ZSCAN"):
        paired = command[0] in ("HSCAN", "ZSCAN") and "NOVALUES" not in command
        return kind, [content[0], comparable(["HGETALL" if paired else "KEYS"], content[1])]
    is_paired = command[0] in UNORDERED and command[-1] in ("WITHVALUES", "WITHSCORES")
    if command[0] == "HGETALL" or (is_paired and content and content[0][0] == "$"):
        return kind, sorted(zip(content[::2], content[1::2], strict=True))
    if command[0] in UNORDERED:
        return kind, sorted(content)
    return reply


def agree_but_for_times(ours, theirs, is_time=False):
    """For streams, where a time is a named field, or comes before the count of deliveries."""
    if is_time and ours[0] == theirs[0] == ":" and min(ours[1], theirs[1]) >= 0:
        return abs(ours[1] - theirs[1]) <= TOLERANCE_SECONDS * 1000
    if ours[0] != theirs[0] or not all(isinstance(reply[1], list) for reply in (ours, theirs)):
        return comparable([""], ours) == comparable([""], theirs)
    kinds = "".join(kind for kind, _ in theirs[1])
    is_delivery = kinds in ("$::", "$$::", "$*::")
    names = [b""] + [name if kind == "$" else b"" for kind, name in theirs[1]]
    return len(ours[1]) == len(kinds) and all(
        name in LAYOUT_FIELDS
        or agree_but_for_times(*pair, name in TIME_FIELDS or (is_delivery and at == len(kinds) - 2))
        for at, (name, *pair) in enumerate(zip(names, ours[1], theirs[1], strict=False))
    )


def agree_but_for_spelling(ours, theirs):
    """For sorted sets. Depending on its encoding, Redis keeps -0, or gives a score in 17 digits."""
    if ours == theirs:
        return True
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(agree_but_for_spelling, ours, theirs))
    is_loose = isinstance(theirs, bytes) and LOOSE_SCORE.fullmatch(theirs)
    return bool(is_loose) and isinstance(ours, bytes) and float(ours) == float(theirs)


def agree(command, ours, theirs):
    if command[0] == "EVAL" and command[1].endswith("(unpack(ARGV))"):
        # A script that only passes a command on.
        command = command[3:]
    if command[0] in ("XINFO", "XPENDING", "XREADGROUP"):
        return agree_but_for_times(ours, theirs)
    if command[0].startswith(("Z", "BZ")):
        return agree_but_for_spelling(comparable(command, ours), comparable(command, theirs))
    unit = TIMES.get(command[0])
    if unit and ours[0] == theirs[0] == "*":
        return len(ours[1]) == len(theirs[1]) and all(
            agree(command, *pair) for pair in zip(ours[1], theirs[1], strict=True)
        )
    if unit and ours[0] == theirs[0] == ":" and min(ours[1], theirs[1]) > 0:
        is_exact = "TIME" in command[0] and theirs[1] >= 4102444800 * unit
        return abs(ours[1] - theirs[1]) <= (0 if is_exact else TOLERANCE_SECONDS * unit)
    return comparable(command, ours) == comparable(command, theirs)


def compare(pair, commands, inline=False):
    """Pipelines `commands` to both servers. Replies, and pushes between them, must agree."""
    for connection in pair:
        connection.send(commands, inline)
    queued = pair[1].queued
    for at, command in enumerate(commands):
        (our_pushes, ours), (their_pushes, theirs) = (connection.reply() for connection in pair)
        context = f"after {commands[max(0, at - 8) : at]!r:.1500}"
        assert our_pushes == their_pushes, f"the pushes before the reply to {command}, {context}"
        cases = [(command, ours, theirs)]
        if theirs == ("+", b"QUEUED"):
            queued.append(command)
        elif command == ["MULTI"] and theirs[0] == "+":
            queued.clear()
        elif command == ["EXEC"] and isinstance(ours[1], list) and isinstance(theirs[1], list):
            cases = zip(queued, ours[1], theirs[1], strict=True)
        for case in cases:
            text = "{!r:.200}: belfry {!r:.300}, Redis {!r:.300}".format(*case)
            assert agree(*case), f"{text}, {context}"
