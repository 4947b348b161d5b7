import asyncio
import threading

import pytest

from kubette.tasks import Scope
from kubette.tasks.threads import UNITS_ON_LOOP, back_on_loop, charge_for, drive


def is_on_loop():
    return threading.current_thread() is threading.main_thread()


@pytest.mark.parametrize(("size", "runs"), [(10, [True]), (UNITS_ON_LOOP, [True, False])])
async def test_work_moves_to_a_thread_only_if_it_is_costly(size, runs):
    seen = []

    def work():
        seen.append(is_on_loop())
        charge_for("x" * size)
        return "done"

    assert await Scope().compute_if_costly(work) == "done"
    assert seen == runs


async def test_a_driven_coroutine_gets_results_and_errors_from_the_loop():
    async def call(error):
        await asyncio.sleep(0)
        if error:
            raise error
        return is_on_loop()

    async def work():
        answer = await back_on_loop(lambda: call(None))
        with pytest.raises(KeyError):
            await back_on_loop(lambda: call(KeyError()))
        return answer, is_on_loop()

    assert await drive(Scope().compute, work) == (True, False)
    assert await work() == (True, True)
