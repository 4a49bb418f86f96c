"""Scripts and their libraries, against a real Redis 8.8."""

import hashlib
import json
import pathlib
import random

import pytest
from differential.commands import Commands
from differential.compare import TIMES, UNORDERED, compare
from differential.test_differential import SEEDS, compare_events, connect, subscribe

__all__ = ["connect"]

CASES = pathlib.Path(__file__).with_name("scripts.lua").read_text().splitlines()
CASES = [line for line in CASES if line and not line.startswith("--")]
# Turns any values into text, so that nothing is lost in the reply.
SHOW = """
local function show(value)
  if type(value) == 'number' then return string.format('%.17g', value) end
  if type(value) == 'string' then return string.format('%q', value) end
  if type(value) == 'function' then return 'function' end
  if type(value) ~= 'table' then return tostring(value) end
  local parts = {}
  for key, inner in pairs(value) do parts[#parts + 1] = show(key) .. '=' .. show(inner) end
  table.sort(parts)
  return '{' .. table.concat(parts, ',') .. '}'
end
local function all(...) return show({select('#', ...), ...}) end
""".replace("\n", " ")
CALL = "return redis.call(unpack(ARGV))"
# Their replies depend on a clock, on chance or on hash order.
UNSTEADY = {*TIMES, *UNORDERED, "HGETALL", "RANDOMKEY", "XINFO", "XPENDING"}


def differences(pair, commands):
    ours, theirs = (connection.pipeline(commands) for connection in pair)
    return [
        f"{repr(command).replace(SHOW, ''):.300}\n  belfry {our!r:.400}\n  Redis  {their!r:.400}"
        for command, our, their in zip(commands, ours, theirs, strict=True)
        if our != their
    ]


def assert_same(pair, commands):
    for start in range(0, len(commands), 400):
        found = differences(pair, commands[start : start + 400])
        assert not found, "\n".join(found)


def each(code, rows):
    """Commands that show what `code` gives for each row of arguments."""
    return [
        ["EVAL_RO", f"{SHOW} return all(pcall(function() {code} end))", 0, *row] for row in rows
    ]


@pytest.mark.parametrize("protocol", [2, 3])
def test_cases(connect, protocol):
    pair = connect(protocol % 3, protocol)
    compare(pair, [["FLUSHALL"]])
    scripts = [SHOW + line if "all(" in line.replace("call(", "") else line for line in CASES]
    assert_same(pair, [["EVAL", script, 2, "k", "j", "a", "12"] for script in scripts])


def test_commands_and_flags(connect):
    pair, source = connect(0), "return redis.call('incr', KEYS[1])"
    sha = hashlib.sha1(source.encode()).hexdigest()
    commands = [
        ["FLUSHALL"],
        ["SCRIPT", "FLUSH"],
        ["EVALSHA", sha, 1, "n"],
        ["SCRIPT", "LOAD", source],
    ]
    commands += [[name, sha.upper(), 1, "n"] for name in ["EVALSHA", "EVALSHA_RO"]]
    commands += [["SCRIPT", "EXISTS", sha, "x", "0" * 40], ["SCRIPT", "LOAD", "("]]
    commands += [["EVAL", "return 1", count] for count in [-1, 1, "x"]]
    commands += [["EVALSHA", name, "x"] for name in ["a", sha]]
    commands += [["SCRIPT", "FLUSH", *words] for words in [["x"], ["SYNC", "x"], ["async"]]]
    commands += [["EVALSHA", sha, 1, "n"], ["EVAL", source, 1, "n"], ["EVALSHA", sha, 1, "n"]]
    commands += [["MULTI"], ["EVALSHA", sha, 1, "n"], ["EVAL", "return 7", 0], ["SCRIPT", "FLUSH"]]
    commands += [["EVALSHA", sha, 1, "n"], ["EVAL", "error('x')", 0], ["GET", "n"], ["EXEC"]]
    commands += [["COMMAND", "GETKEYS", "EVAL", "", 1, "a", "b"], ["EVAL", "return 1"]]
    lines = ["#!lua", "#!js", "#!lua a=b", "#!lua flags=", "#!lua flags=x", "#!lua flags=no-writes"]
    lines += ["#!lua flags=allow-oom,allow-stale,no-cluster,allow-cross-slot-keys", ""]
    bodies = ["", "\nreturn 1", f"\n{source}", "\nreturn redis.call('publish', 'c', 'm')"]
    for name in ["EVAL", "EVAL_RO"]:
        commands += [[name, line + body, 1, "n"] for line in lines for body in bodies]
    assert_same(pair, commands)


@pytest.mark.parametrize("protocol", [2, 3])
def test_publishes_and_events_keep_their_order(connect, protocol):
    client, subscribers = connect(1, protocol), connect(1)
    compare(client, [["FLUSHALL"], ["CONFIG", "SET", "notify-keyspace-events", "KEA"]])
    subscribe(subscribers)
    publish = "redis.call('publish', '__' .. ARGV[1], ARGV[2])"
    for script in [
        f"return {publish}",
        f"redis.call('set', 'k', 1) local n = {publish} redis.call('del', 'k') return n",
        f"redis.call('rpush', 'l', 'x') {publish} error('kept')",
        "return redis.call('publish', '__' .. redis.call('lindex', 'l', 0), 'computed')",
        "return {redis.call('publish', 'unheard', 1), redis.call('spublish', '__', 1)}",
    ]:
        one = ["EVAL", script, 0, "c", "m"]
        for batch in [[one], [["MULTI"], ["SET", "a", 1], one, ["DEL", "a"], ["EXEC"]]]:
            compare(client, batch)
            compare_events(client, subscribers, batch)
        batch = [["SET", "a", 1], one, ["PUBLISH", "__", "p"], one, ["DEL", "a"]]
        compare(client, batch)
        compare_events(client, subscribers, batch)


def is_steady(command):
    return command[0] not in UNSTEADY and "SCAN" not in command[0] and "CLAIM" not in command


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_random_commands_in_scripts(connect, seed):
    chance = random.Random(seed)
    commands = Commands(chance)
    clients = [connect(node, protocol) for node, protocol in enumerate([2, 3, 2])]
    compare(clients[0], [["FLUSHALL"], ["CONFIG", "SET", "notify-keyspace-events", "KEAn"]])
    subscribers = connect(seed % 3)
    subscribe(subscribers)
    for _ in range(40):
        client = chance.choice(clients)
        batch = [commands.command(may_swap=False) for _ in range(25)]
        wrapper = chance.choice([CALL, CALL.replace("call", "pcall"), f"redis.setresp(3) {CALL}"])
        batch = [["EVAL", wrapper, 0, *one] if is_steady(one) else one for one in batch]
        compare(client, batch)
        compare_events(client, subscribers, batch)


def words(chance, parts, most):
    return "".join(chance.choices(parts, k=chance.randrange(most)))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_patterns(connect, seed):
    chance, pair = random.Random(seed), connect(seed % 3)
    parts = [
        *"aab1 .*+-?^$()[]%",
        "()",
        "%a",
        "%d",
        "%S",
        "%b()",
        "%f[%w]",
        "%1",
        "[^a]",
        "[a-c%d]",
    ]
    rows = [
        [
            words(chance, "aab1 ()-]\0", 12),
            words(chance, parts, 7),
            words(chance, ["x", "%0", "%1", "%2", "%%", "%"], 3),
            chance.randrange(-4, 6),
        ]
        for _ in range(250)
    ]
    for code in [
        "return string.find(ARGV[1], ARGV[2], ARGV[4])",
        "return string.find(ARGV[1], ARGV[3], 1, true)",
        "return string.match(ARGV[1], ARGV[2])",
        "return string.gsub(ARGV[1], ARGV[2], ARGV[3])",
        "return string.gsub(ARGV[1], ARGV[2], {a = 'A', b = false, 7}, ARGV[4])",
        "return string.gsub(ARGV[1], ARGV[2], function(a, b) return b end)",
        "local t = {} for a, b in ARGV[1]:gmatch(ARGV[2]) do t[#t + 1] = {a, b} end return t",
    ]:
        assert_same(pair, each(code, rows))


def number(chance):
    whole = chance.choice([-1, 1]) * (2 ** chance.randrange(63) + chance.randrange(-1, 2))
    return chance.choice([whole, whole, whole / 8, chance.random() * 10 ** chance.randint(-20, 18)])


def document(chance, depth=0):
    kind = chance.randrange(7 if depth < 3 else 4)
    if kind < 4:
        text = words(chance, 'ab"/\\\n\x01\x7fé😀', chance.choice([5, 50]))
        return [number(chance), text, chance.choice([True, False, None]), 7][kind]
    inner = [document(chance, depth + 1) for _ in range(chance.choice([0, 1, 3, 17 >> 2 * depth]))]
    return inner if kind < 6 else {words(chance, "abcdef", 6): value for value in inner}


def spoil(chance, text, parts):
    at = chance.randrange(len(text) + 1)
    return text[:at] + chance.choice(parts) + text[at + chance.randrange(3) :]


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_codecs(connect, seed):
    chance, pair = random.Random(seed), connect(seed % 3)
    texts = [json.dumps(document(chance), ensure_ascii=chance.random() < 0.5) for _ in range(150)]
    parts = ["", *'{}[]:,"\\-+.e0 ', "\\u", "\\ud83d", "0x1f", "inf", "tru"]
    rows = [[text] for text in texts + [spoil(chance, text, parts) for text in texts * 2]]
    assert_same(pair, each("local t = cjson.decode(ARGV[1]) return t, cjson.encode(t)", rows))

    pack = "return cmsgpack.pack(cjson.decode(ARGV[1]))"
    commands = [["EVAL", pack, 0, text] for text in texts]
    assert_same(pair, commands)
    packed = [reply for _, reply in pair[1].pipeline(commands)]
    markers = [b"", *(bytes([marker]) for marker in b"\x81\x92\xa3\xc1\xc4\xcc\xd1\xd9\xdc")]
    rows = [[data] for data in packed + [spoil(chance, data, markers) for data in packed]]
    assert_same(pair, each("return cmsgpack.unpack(ARGV[1])", rows))
    assert_same(pair, each("return cmsgpack.unpack_limit(ARGV[1], 2, 1)", rows))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_numbers(connect, seed):
    chance, pair = random.Random(seed), connect(seed % 3)
    options = [*"bBhHlLTiIfdx<> !", "i3", "I6", "!4", "c1", "s", "y"]
    conversions = ["%d", "%5i", "%-8.3f", "%x", "%#o", "%e", "%g", "%+.14g", "%10.4s", "%q", "%u"]
    rows = [
        [words(chance, options, 5), chance.choice(conversions), *(number(chance) for _ in range(4))]
        for _ in range(150)
    ]
    for code in [
        "local s = struct.pack(ARGV[1], unpack(ARGV, 3)) return s, struct.unpack(ARGV[1], s)",
        "return struct.size(ARGV[1])",
        "local n = ARGV[3] + 0 return ARGV[2]:format(n), n .. '', redis.call('echo', n) + 0",
        "local t = {} for _, name in ipairs({'tobit', 'bnot', 'bswap', 'band', 'bor', 'bxor', "
        "'lshift', 'rshift', 'arshift', 'rol', 'ror', 'tohex'}) do "
        "t[name] = bit[name](ARGV[3], ARGV[4]) end return t",
    ]:
        assert_same(pair, each(code, rows))
