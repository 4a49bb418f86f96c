from rq import get_current_job


def add(first, second):
    return first + second


def double_dependency():
    return 2 * get_current_job().dependency.return_value()


def fail_once():
    if get_current_job().retries_left:
        raise RuntimeError("the first try")
    return "the second try"
