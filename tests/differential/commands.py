"""Random key commands, mostly well-formed, whose outcome depends on neither chance nor timing."""

import re

# A lower-case word stands for a value of that kind, (a|b) for a choice, [a] for an option, and
# {a} for one to three of it. FIELDS and MSETEX get their counts filled in.
FORMS = """
GET key; MGET {key}; STRLEN key; GETRANGE key index index; SUBSTR key index index
APPEND key value; SETRANGE key index value; INCR key; DECR key; INCRBY key integer
DECRBY key integer; INCRBYFLOAT key float
SET key value; SET key value [expiry]; SET key float; SET key integer
SET key value [(NX|XX|IFEQ_value|IFNE_value)] [GET] [(expiry|KEEPTTL)]
SET key value [(expiry|KEEPTTL|PERSIST)] [(NX|XX)] [(NX|XX)] [(expiry|KEEPTTL)]
SETNX key value; SETEX key seconds value; PSETEX key millis value; GETSET key value
MSET {key_value}; MSETNX {key_value}; MSETEX count {key_value} [(NX|XX)] [(future|KEEPTTL)]
GETEX key [(expiry|PERSIST)] [(PERSIST|NX)]; GETDEL key; DELEX key [(IFEQ|IFNE)_value]
EXISTS {key}; TOUCH {key}; TYPE key; DBSIZE; DEL {key}; UNLINK key
RENAME key key; RENAMENX key key; COPY key key [DB_db] [REPLACE]; MOVE key db
KEYS pattern; SCAN 0 COUNT 1000 [MATCH_pattern] [TYPE_type]
TTL key; PTTL key; EXPIRETIME key; PEXPIRETIME key; PERSIST key
EXPIRE key seconds [when] [when]; PEXPIRE key millis [when]
EXPIREAT key unix [when]; PEXPIREAT key unixms [when]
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
"""
FORMS = [form.split() for form in re.split("[;\n]", FORMS) if form.strip()]
RARE_FORMS = [["FLUSHDB", "[ASYNC]"], ["FLUSHALL", "[(SYNC|NOW)]"], ["SWAPDB", "db", "db"]]

KEYS = ["a", "b", "c", "", "k|1", "two\nlines"]
HASHES = ["h", "g", "h|\n"]
LARGEST = 2**63 - 1
CHOICES = {
    "field": ["x", "y", "z", "", "1:a,b", b"\xff\x00"],
    "value": ["", "v", "w", "0", "7", "-3", "1.5", "007", b"\r\n\x00\xfe", "long" * 3000],
    "integer": [0, 1, -1, 5, 1000, LARGEST, -LARGEST - 1, "1.0", "+1", "x"],
    "index": [0, 1, 2, 5, -1, -2, -100, 100, 9000, "x"],
    "db": [0, 0, 1, 1, 2, 16, -1, "x"],
    "pattern": ["*", "?", "[a-c]", "[^a]*", "*\n*", "", "h*"],
    "type": ["string", "hash", "HASH", "list"],
    "when": ["NX", "XX", "GT", "LT", "gt"],
}
ODD_FLOATS = ["inf", "-Infinity", "nan", "", " 1", "1 ", "1e", ".", "0x1.8p1", "1e5000", "1e-5000"]
YEAR_2100 = 4102444800


class Commands:
    def __init__(self, random):
        self.random = random
        self.lifetimes = iter(random.sample(range(1000, 1_000_000), 100_000))

    def command(self, may_swap=True):
        rare = RARE_FORMS if may_swap else RARE_FORMS[:-1]
        form = self.random.choice(rare if self.random.random() < 0.005 else FORMS)
        words = []
        for token in form:
            if token.startswith("{"):
                times = self.random.randint(1, 3)
                if words[-1] is None:
                    words[-1] = times if self.random.random() < 0.95 else self.miscount(form, times)
                words += [word for _ in range(times) for word in self.expand(token[1:-1])]
            else:
                words += self.expand(token)
        # Cutting these short would leave the reply to chance.
        if form[0] not in ("SCAN", "HSCAN", "HRANDFIELD") and self.random.random() < 0.02:
            return words[: self.random.randint(1, len(words))]
        return words

    def miscount(self, form, times):
        return self.random.choice([0, "x", times + 5] + [times - 1] * (form[0] != "MSETEX"))

    def expand(self, token):
        if token.startswith("["):
            return self.expand(token[1:-1]) if self.random.random() < 0.5 else []
        token = re.sub(r"\((.*)\)", lambda found: self.random.choice(found[1].split("|")), token)
        return [word for part in token.split("_") for word in self.fill(part)]

    def fill(self, kind):
        choose = self.random.choice
        match kind:
            case "key":
                return [choose(KEYS * 4 + HASHES)]
            case "hash":
                return [choose(HASHES * 10 + KEYS)]
            case "count":
                return [None]
            case "float":
                return [self.float()]
            case "expiry":
                return self.expand("(EX_seconds|PX_millis|EXAT_unix|PXAT_unixms)")
            case "future":
                return ["EXAT", YEAR_2100 + self.random.randrange(3)]
            case "seconds" | "millis" | "unix" | "unixms":
                return [self.time(kind)]
            case _:
                return [choose(CHOICES[kind]) if kind in CHOICES else kind]

    def time(self, kind):
        if self.random.random() < 0.2:
            return self.random.choice([0, -1, "soon", 2**62 if kind == "unix" else -5])
        if kind.startswith("unix") and self.random.random() < 0.15:
            return 1
        # No two lifetimes are close, so GT and LT come out the same whenever they run.
        return {
            "seconds": lambda: next(self.lifetimes) * 1000,
            "millis": lambda: next(self.lifetimes) * 1_000_000,
            "unix": lambda: YEAR_2100 + self.random.randrange(3),
            "unixms": lambda: YEAR_2100 * 1000 + self.random.choice([0, 1, 499, 500, 1000]),
        }[kind]()

    def float(self):
        if self.random.random() < 0.1:
            return self.random.choice(ODD_FLOATS)
        digits = self.random.randrange(10 ** self.random.randint(1, 25))
        exponent = self.random.choice([0, -1, -2, -5, -17, -20, -30, 3, 40, 4900])
        return f"{self.random.choice(['', '-', '+', '0.', '.'])}{digits}e{exponent}"
