"""The commands that are compared. A new type needs its entry in FORMS, words for it in CHOICES,
and a line in compare.py for each reply that Redis leaves unordered or that depends on the clock.

In a form, a lower-case word stands for one of its CHOICES (or for what Commands.fill makes of it),
(a|b) for a choice, [a] for an option, {a} for one to three of it, and a_b for two words. `count`
is the number of repeats that follow it.
"""

FORMS = {
    "strings": """
GET key; MGET {key}; STRLEN key; GETRANGE key index index; SUBSTR key index index
APPEND key value; SETRANGE key index value; INCR key; DECR key; INCRBY key integer
DECRBY key integer; INCRBYFLOAT key float
SET key value; SET key value [expiry]; SET key float; SET key integer
SET key value [(NX|XX|IFEQ_value|IFNE_value|IFDEQ_digest|IFDNE_digest)] [GET] [(expiry|KEEPTTL)]
SET key value [(expiry|KEEPTTL|PERSIST)] [(NX|XX)] [(NX|XX)] [(expiry|KEEPTTL)]
SETNX key value; SETEX key seconds value; PSETEX key millis value; GETSET key value
MSET {key_value}; MSETNX {key_value}; MSETEX count {key_value} [(NX|XX)] [(future|KEEPTTL)]
GETEX key [(expiry|PERSIST)] [(PERSIST|NX)]; GETDEL key; DELEX key [(IFEQ|IFNE)_value]
DIGEST key; DELEX key (IFDEQ|IFDNE)_(digest|malformed); SET key value (IFDEQ|IFDNE)_malformed
BITFIELD key {(GET_width_bit|SET_width_bit_amount|INCRBY_width_bit_amount|OVERFLOW_overflow)}
BITFIELD key OVERFLOW overflow {(SET|INCRBY)_width_bit_amount} GET width bit
bitfieldro key {GET_width_bit} [(OVERFLOW_overflow|SET_u8_0_1)]
""",
    "keys": """
EXISTS {key}; TOUCH {key}; TYPE key; DBSIZE; DEL {key}; UNLINK key
RENAME key key; RENAMENX key key; COPY key key [DB_db] [REPLACE]; MOVE key db
KEYS pattern; SCAN 0 COUNT 1000 [MATCH_pattern] [TYPE_type]
TTL key; PTTL key; EXPIRETIME key; PEXPIRETIME key; PERSIST key
EXPIRE key seconds [when] [when]; PEXPIRE key millis [when]
EXPIREAT key unix [when]; PEXPIREAT key unixms [when]
""",
    "hashes": """
HSET hash {field_value}; HSET hash {field_value}; HSET hash field integer; HMSET hash {field_value}
HSETNX hash field value; HGET hash field; HMGET hash {field}; HEXISTS hash field
HSTRLEN hash field; HLEN hash; HKEYS hash; HVALS hash; HGETALL hash; HDEL hash {field}
HINCRBY hash field integer; HINCRBYFLOAT hash field float
HRANDFIELD hash (0|50|x) [WITHVALUES]; HSCAN hash 0 COUNT 1000 [MATCH_pattern] [NOVALUES]
HTTL hash FIELDS count {field}; HPTTL hash FIELDS count {field}
HEXPIRETIME hash FIELDS count {field}; HPEXPIRETIME hash FIELDS count {field}
HEXPIRE hash seconds [when] FIELDS count {field}; HPEXPIRE hash millis FIELDS count {field} [when]
HEXPIREAT hash unix [when] FIELDS count {field}; HPEXPIREAT hash unixms [when] FIELDS count {field}
HPERSIST hash FIELDS count {field}; HGETDEL hash FIELDS count {field}
HGETEX hash [(expiry|PERSIST)] FIELDS count {field}
HSETEX hash [(FNX|FXX)] [(expiry|KEEPTTL)] FIELDS count {field_value}
HSETEX hash FIELDS count {field_value} [(FNX|FXX|expiry)] [(FXX|KEEPTTL)]
HGETEX hash (expiry|EXAT_1) FIELDS 3 x field x; HEXPIREAT hash unix when when FIELDS 3 x field x
HSETEX hash (expiry|EXAT_1) FIELDS 2 x value x value
""",
    "lists": """
LPUSH list {item}; RPUSH list {item}; RPUSH list {item} {item}; LPUSH list value
LPUSHX list {item}; RPUSHX list {item}; LPOP list [some]; RPOP list [some]; LLEN list
LRANGE list rank rank; LRANGE list 0 -1; LINDEX list rank; LSET list index item
LINSERT list (BEFORE|AFTER|after|NEAR) item item; LTRIM list (0|1|rank) (-1|-2|rank)
LREM list signed item; LPOS list item [RANK_signed] [COUNT_some] [MAXLEN_some]
LMOVE list list side side; RPOPLPUSH list list; LMPOP count {list} side [COUNT_some]
BLPOP {list} timeout; BRPOP {list} timeout; BLMOVE list list side side timeout
BRPOPLPUSH list list timeout; BLMPOP timeout count {list} side [COUNT_some]
""",
    "sets": """
SADD set {item}; SADD set {item} {item}; SADD set {rank}; SREM set {item}; SCARD set
SISMEMBER set item; SMISMEMBER set {item}; SMEMBERS set; SMOVE set set item
SINTER {set}; SUNION {set}; SDIFF {set}; SINTERCARD count {set} [LIMIT_some]
SINTERSTORE set {set}; SUNIONSTORE set {set}; SDIFFSTORE set {set}
SPOP set (0|1000|-1|x); SRANDMEMBER set (0|1000|x); SSCAN set 0 COUNT 1000 [MATCH_pattern]
""",
    "sorted sets": """
ZADD zset {score_item}; ZADD zset {score_item} {score_item}; ZADD zset float item
ZADD zset [(NX|XX)] [(GT|LT)] [CH] {score_item}; ZADD zset [when] [when] INCR score item
ZINCRBY zset score item; ZREM zset {item}; ZCARD zset; ZSCORE zset item; ZMSCORE zset {item}
ZRANK zset item [WITHSCORE]; ZREVRANK zset item [WITHSCORE]; ZCOUNT zset low high
ZRANGE zset rank rank [REV] [WITHSCORES]; ZRANGE zset 0 -1 WITHSCORES
ZRANGE zset low high BYSCORE [limit] [WITHSCORES]; ZRANGE zset high low [limit] REV BYSCORE
ZRANGE zset rank rank limit; ZREVRANGE zset rank rank [WITHSCORES]
ZRANGEBYSCORE zset low high [WITHSCORES] [limit]
ZREVRANGEBYSCORE zset high low [limit] [WITHSCORES]
ZRANGESTORE zset zset rank rank [REV]; ZRANGESTORE zset zset low high BYSCORE [limit]
ZREMRANGEBYRANK zset rank rank; ZREMRANGEBYSCORE zset low high
ZPOPMIN zset [some]; ZPOPMAX zset [some]; ZMPOP count {zset} extreme [COUNT_some]
BZPOPMIN {zset} timeout; BZPOPMAX {zset} timeout; BZMPOP timeout count {zset} extreme [COUNT_some]
ZUNION count {operand} [aggregate] [WITHSCORES]; ZINTER count {operand} [WITHSCORES] [aggregate]
ZUNION 2 operand operand WEIGHTS score score [aggregate] WITHSCORES
ZINTERSTORE zset 2 operand operand [aggregate] WEIGHTS score score
ZUNIONSTORE zset count {operand} [aggregate]; ZINTERSTORE zset count {operand}
ZDIFF count {operand} [WITHSCORES]; ZDIFFSTORE zset count {operand}
ZINTERCARD count {operand} [LIMIT_some]
ZRANDMEMBER zset (0|1000|x) [WITHSCORES]; ZSCAN zset 0 COUNT 1000 [MATCH_pattern]
ZADD lex 0 item 0 item; ZLEXCOUNT lex first last; ZREMRANGEBYLEX lex first last
ZRANGEBYLEX lex first last [limit]; ZREVRANGEBYLEX lex last first [limit]
ZRANGE lex first last BYLEX [limit] [WITHSCORES]; ZRANGE lex last first BYLEX REV
ZRANGESTORE zset lex first last BYLEX [limit]
""",
    "streams": """
XADD stream newid {field_word}; XADD stream newid field word; XADD stream newid x word
XADD stream [NOMKSTREAM] [refs] [trim] [refs] (newid|id) {field_word}; XTRIM stream [refs] trim
XLEN stream; XRANGE stream start end [COUNT_few]; XREVRANGE stream end start [COUNT_few]
XDEL stream {id}; XDELEX stream [refs] IDS count {id}; XACKDEL stream group IDS count {id} [refs]
XREAD [COUNT_few] STREAMS stream (id|start|$|+|>); XREAD STREAMS stream stream id (id|+)
XREADGROUP GROUP group consumer [COUNT_few] [CLAIM_idle] [NOACK] STREAMS stream (>|>|>|0|id|$|+)
XREADGROUP GROUP group consumer COUNT few STREAMS stream >
XREADGROUP [NOACK] [COUNT_few] GROUP group consumer STREAMS stream stream (>|0) (>|0)
XACK stream group {id}; XPENDING stream group
XPENDING stream group [IDLE_idle] start end few [consumer]
XNACK stream group (SILENT|FAIL|FATAL|LOUD) [FORCE] IDS count {id} [RETRYCOUNT_few]
XCLAIM stream group consumer idle {id} [delivered] [RETRYCOUNT_few] [FORCE] [JUSTID]
XCLAIM stream group consumer 0 {id} [LASTID_id]
XAUTOCLAIM stream group consumer idle start [COUNT_few] [JUSTID]
XGROUP CREATE stream group (0|0|$|id) [MKSTREAM] [ENTRIESREAD_few]
XGROUP SETID stream group (0|$|id|start) [ENTRIESREAD_few]; XGROUP (DESTROY|NOSUCH) stream group
XGROUP (CREATECONSUMER|DELCONSUMER) stream group consumer
XINFO STREAM stream; XINFO STREAM stream FULL [COUNT_few]; XINFO GROUPS stream
XINFO CONSUMERS stream group; XSETID stream (newid|id) [ENTRIESADDED_length] [MAXDELETEDID_id]
XCFGSET stream [IDMP-DURATION_(0|900|86400)] [IDMP-MAXSIZE_few]; XIDMPRECORD stream word word id
""",
}
# They leave the id to the server. Once a stream's ids are ahead of the clock, it plays no part.
AUTO_ID_FORMS = "XADD stream [(IDMP_word_word|IDMPAUTO_word)] [IDMPAUTO_word] * {field_word}"
# They wipe out what the others have built.
RARE_FORMS = "FLUSHDB [ASYNC]; FLUSHALL [(SYNC|NOW)]; SWAPDB db db"
# Drawn between key commands, so that transactions begin and end anywhere.
SESSION_FORMS = """
MULTI; MULTI; MULTI; EXEC; EXEC; EXEC; DISCARD; WATCH {key}; UNWATCH; SELECT db
PING [value]; ECHO value; PUBLISH channel value; SPUBLISH channel value; NOSUCH [key]
CONFIG SET notify-keyspace-events flags; CONFIG GET notify-keyspace-events
"""
# With other arguments than their forms give them, their replies are up to chance.
FRAGILE = {
    "SCAN",
    "HSCAN",
    "SSCAN",
    "ZSCAN",
    "HRANDFIELD",
    "SRANDMEMBER",
    "ZRANDMEMBER",
    "SPOP",
    "CONFIG",
}

KEYS = ["a", "b", "c", "", "k|1", "two\nlines"]
HASHES = ["h", "g", "h|\n"]
STREAMS = ["s", "t"]
LISTS, SETS, ZSETS = ["l", "m"], ["e", "f"], ["z", "y"]
ALL_KEYS = KEYS + HASHES + STREAMS + LISTS + SETS + ZSETS
SCORES = [0, 0, 1, 1, 2, 3, 5, -1, -7, 0.1, 2.5, "1e3", "-0", 1e21, 2**53 + 1, "inf", "-inf"]
BOUNDS = [0, 1, 2, 2.5, -1, 1000, "(0", "(1", "(3", "(-inf", "(+inf", "x", "(", "", "nan"]
NAMES = ["[a", "(a", "[b", "(bb", "[c", "(7", "[", "(", "a", "", "+x"]
LARGEST = 2**63 - 1
CHOICES = {
    "key": KEYS * 3 + ALL_KEYS,
    "list": LISTS * 15 + ["a", "z"],
    "set": SETS * 15 + ["a", "z"],
    "zset": ZSETS * 15 + ["a", "e"],
    "operand": ZSETS * 8 + SETS * 2 + ["none", "l"],
    # Ranges of names are defined only where all scores are equal.
    "lex": ["lex"],
    "item": ["a", "a", "b", "b", "bb", "c", "d", "7", "-3", "007", "", b"\xff\x00", "long" * 50],
    "rank": [0, 0, 1, 2, 3, 7, 40, -1, -1, -2, -3, -40, 300, LARGEST, -LARGEST - 1, "x"],
    "some": [1, 1, 2, 2, 3, 3, 70, 0, 0, -1, "x"],
    "signed": [0, 1, 1, 2, 3, -1, -1, -2, -LARGEST - 1, "x"],
    "side": ["LEFT", "RIGHT"] * 6 + ["left", "MIN"],
    "extreme": ["MIN", "MAX"] * 6 + ["max", "LEFT"],
    # Seconds, and never 0, which would wait for ever.
    "timeout": ["0.001"] * 12 + ["1e-9", ".002", -1, "x", "", "nan", "inf", "1e16"],
    "score": SCORES * 3 + ["nan", "x", ""],
    "low": ["-inf"] * 6 + BOUNDS,
    "high": ["+inf"] * 6 + BOUNDS,
    "first": ["-"] * 4 + ["+", *NAMES],
    "last": ["+"] * 4 + ["-", *NAMES],
    "stream": STREAMS * 15 + ["a", "h"],
    "hash": HASHES * 10 + KEYS,
    "field": ["x", "y", "z", "", "1:a,b", b"\xff\x00"],
    "value": ["", "v", "w", "0", "7", "-3", "1.5", "007", b"\r\n\x00\xfe", "long" * 3000],
    "integer": [0, 1, -1, 5, 1000, LARGEST, -LARGEST - 1, "1.0", "+1", "x"],
    "index": [0, 1, 2, 5, -1, -2, -100, 100, 9000, "x"],
    "bitfieldro": ["BITFIELD_RO"],
    "width": ["u1", "u8", "u16", "u63", "i1", "i5", "i16", "i64"] * 3 + ["u64", "i0", "U8"],
    "bit": [0, 0, 3, 13, "#1", "#25", 65530] * 3 + [-1, "#x", 2**32],
    "amount": [0, 1, -1, 15, -17, 255, 70_000, 2**62, -(2**62), "x"],
    "overflow": ["WRAP", "SAT", "SAT", "FAIL", "fail", "x"],
    "db": [0, 0, 1, 1, 2, 16, -1, "x"],
    "pattern": ["*", "?", "[a-c]", "[^a]*", "*\n*", "", "h*"],
    "type": ["string", "hash", "HASH", "stream", "list", "set", "zset", "nosuch"],
    # Those of "" and "v".
    "digest": ["2d06800538d394c2", "f7042be43fb80714", "2D06800538D394C2"],
    # With GET, Redis gives two replies to these.
    "malformed": ["2d06", "z" * 16, ""],
    "flags": ["KEASTIVnocm", "KEASTIVnoc", "Kg$htm", "ESVhn", "", "KEA"],
    "channel": ["__news", "unheard"],
    "when": ["NX", "XX", "GT", "LT", "gt"],
    "word": ["v", "w", "7", b"\r\n\xfe"] * 3 + [""],
    "group": ["g"] * 6 + ["streams", ""],
    "consumer": ["ann", "ann", "bob", "streams", ""],
    "refs": ["KEEPREF", "DELREF", "ACKED"],
    "few": [1, 1, 2, 2, 3, 5, 10, 1000, 0, -1, -2, "x"],
    "length": [0, 3, 10, 30, 120, 120, 250, 250, 1000, -1, "x"],
    # Milliseconds, so far apart that it does not matter how long a test takes.
    "idle": [0, 0, 0, 0, 1_000_000, 1_000_000, 10_000_000, -1, "x"],
}
