"""Keys of every kind, and a reading of them that shares no code with the import."""

from redis import ResponseError

FAR = 4102444800000
# Times and sizes that a server works out for itself, and counters that only some servers have.
STREAM_FACTS = [b"length", b"last-generated-id", b"entries"]
STREAM_COUNTERS = [b"entries-added", b"max-deleted-entry-id"]


def fill(client, size, field_ttls=True):
    """One key of each type, with `size` elements."""
    numbers = range(size)
    padding = b"\r\n\0\xff" * 25
    pipeline = client.pipeline(transaction=False)
    run = pipeline.execute_command
    string, items, members, scored, fields, stream = (f"{size}:{kind}" for kind in "slmzhx")
    run("SET", string, padding * (size - 1))
    run("RPUSH", items, *(b"%d%s" % (n % 7, padding) for n in numbers))
    run("SADD", members, *(b"%d%s" % (n, padding) for n in numbers))
    run("ZADD", scored, *(x for n in numbers for x in (n / 3 or "-inf", b"%d%s" % (n, padding))))
    run("HSET", fields, *(x for n in numbers for x in (n, padding)))
    for n in numbers[::3] if field_ttls else []:
        run("HPEXPIREAT", fields, FAR + n, "FIELDS", 1, n)
    for n in numbers:
        run("XADD", stream, f"{n + 1}-{n}", "n", n, "n", padding)
    run("XGROUP", "CREATE", stream, "idle", "$")
    run("XGROUP", "CREATE", stream, "readers", 0)
    for consumer in ("ann", "bob"):
        run(
            "XREADGROUP",
            "GROUP",
            "readers",
            consumer,
            "COUNT",
            size // 3 + 1,
            "STREAMS",
            stream,
            ">",
        )
    # Entries that stay pending after they are gone.
    run("XTRIM", stream, "MAXLEN", size - 1)
    run("XDEL", stream, "3-2")
    for key in (string, members, stream):
        run("PEXPIREAT", key, FAR)
    pipeline.execute()


def pairs(flat):
    return dict(zip(flat[::2], flat[1::2], strict=True))


def read_stream(call, key, exact):
    info = pairs(call("XINFO", "STREAM", key, "FULL", "COUNT", 0))
    groups = [
        (
            group[b"name"],
            group[b"last-delivered-id"],
            group[b"entries-read"] if exact else None,
            [pairs(consumer)[b"name"] for consumer in group[b"consumers"]],
            [(id, consumer, count) for id, consumer, _, count in group[b"pending"]],
        )
        for group in map(pairs, info[b"groups"])
    ]
    return [info[name] for name in STREAM_FACTS + STREAM_COUNTERS * exact], groups


def read_hash(call, key):
    fields = sorted(pairs(call("HGETALL", key)).items())
    try:
        return fields, call("HPEXPIRETIME", key, "FIELDS", len(fields), *(f for f, _ in fields))
    except ResponseError:
        return fields, [-1] * len(fields)


def read(client, exact=True):
    """Every key of the client's database. Redis 6 cannot give what `exact` asks for."""
    call = client.execute_command
    readers = {
        b"string": lambda key: call("GET", key),
        b"list": lambda key: call("LRANGE", key, 0, -1),
        b"set": lambda key: sorted(call("SMEMBERS", key)),
        b"zset": lambda key: [
            (member, float(score))
            for member, score in pairs(call("ZRANGE", key, 0, -1, "WITHSCORES")).items()
        ],
        b"hash": lambda key: read_hash(call, key),
        b"stream": lambda key: read_stream(call, key, exact),
    }
    return {
        key: (
            readers[call("TYPE", key)](key),
            call("PEXPIRETIME", key) if exact else call("PTTL", key) > 0,
        )
        for key in call("KEYS", "*")
    }
