"""Random key commands, mostly well-formed, whose outcome depends on neither chance nor timing."""

import re

from differential.forms import CHOICES, FORMS, FRAGILE, RARE_FORMS, SESSION_FORMS

ODD_FLOATS = ["inf", "-Infinity", "nan", "", " 1", "1 ", "1e", ".", "0x1.8p1", "1e5000", "1e-5000"]
YEAR_2100 = 4102444800
# Stream ids start at this millisecond, which no clock has reached.
FIRST_MS = YEAR_2100 * 1000
TOP = 2**64 - 1
ODD_IDS = ["0", "0-0", "0-1", "-", "+", "1-", "-1", "1-2-3", "x", "", "007-+1", f"{TOP + 1}", "1-*"]


def parse(text):
    return [form.split() for form in re.split("[;\n]", text) if form.strip()]


class Commands:
    """Draws from the forms of `types`, and spoils the share `spoiled` of what it draws."""

    def __init__(self, random, types=FORMS, spoiled=0.1):
        self.random, self.spoiled = random, spoiled
        self.forms = [form for name in types for form in parse(FORMS[name])]
        self.lifetimes = iter(random.sample(range(1000, 1_000_000), 100_000))
        self.newest = FIRST_MS

    def command(self, may_swap=True):
        if self.random.random() > 0.005:
            return self.draw(self.forms)
        return self.draw([form for form in parse(RARE_FORMS) if may_swap or form[0] != "SWAPDB"])

    def session_command(self):
        return self.draw(parse(SESSION_FORMS))

    def draw(self, forms):
        form = self.random.choice(forms)
        words = []
        for token in form:
            if token.startswith("{"):
                times = self.random.randint(1, 3)
                if words[-1] is None:
                    words[-1] = times if self.random.random() < 0.95 else self.miscount(form, times)
                words += [word for _ in range(times) for word in self.expand(token[1:-1])]
            else:
                words += self.expand(token)
        is_spoiled = form[0] not in FRAGILE and self.random.random() < self.spoiled
        return self.spoil(words) if is_spoiled else words

    def spoil(self, words):
        """Too few arguments, too many, or some of them twice."""
        # A long value could land in the place of a name, and pass belfry's max-name.
        words = [word[:100] if isinstance(word, str) else word for word in words]
        start = self.random.randint(1, len(words))
        end = start + self.random.randint(1, 2)
        return self.random.choice(
            [
                words[:start],
                [*words, "extra"],
                words[:end] + words[start:],
                words + words[start:end],
                words + words[start:],
            ]
        )

    def miscount(self, form, times):
        return self.random.choice([0, "x", times + 5] + [times - 1] * (form[0] != "MSETEX"))

    def expand(self, token):
        if token.startswith("["):
            return self.expand(token[1:-1]) if self.random.random() < 0.5 else []
        token = re.sub(r"\((.*?)\)", lambda found: self.random.choice(found[1].split("|")), token)
        return [word for part in token.split("_") for word in self.fill(part)]

    def fill(self, kind):
        choose = self.random.choice
        match kind:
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
            case "newid":
                self.newest += choose([0, 1, 1])
                return [f"{self.newest}{choose(['-*', '-*', '-*', '', '-1'])}"]
            case "id":
                return [self.stream_id()]
            case "start" | "end":
                widest = "-" if kind == "start" else "+"
                edge = choose([f"({TOP}-{TOP}", "(0-0", "(-", "(", f"{TOP}"])
                return [choose([widest] * 4 + [self.stream_id(), f"({self.stream_id()}", edge])]
            case "trim":
                strategy = choose(["MAXLEN_{}length", "MINID_{}id"])
                limit = choose(["", "", "", "_LIMIT_length"])
                return self.expand(strategy.format(choose(["", "=_", "~_", "~_"])) + limit)
            case "limit":
                return self.expand("LIMIT_(0|0|1|signed)_(some|-1)")
            case "aggregate":
                return self.expand("AGGREGATE_(SUM|MIN|MAX|COUNT|max|AVG)")
            case "delivered":
                return self.expand("(IDLE_5000000|IDLE_x|IDLE_-9|TIME_0|TIME_1000|TIME_-1)")
            case _:
                return [choose(CHOICES[kind]) if kind in CHOICES else kind]

    def stream_id(self):
        if self.random.random() < 0.04:
            return self.random.choice(ODD_IDS)
        age = self.random.randint(-1, self.random.choice([3, 10, 40, 200]))
        return f"{self.newest - age}{self.random.choice(['', '-0', '-0', '-1'])}"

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
