from tests.node.support import container, once, pod, shell, state, status


async def test_a_scripted_pod_is_simulated_beside_a_real_one(real):
    real.script(image="db", logs="pretending")
    simulated = await real.run(pod("db", container(image="db:1")))
    ran = await real.finish(once("echo $((6 * 7))"))
    assert (await real.logs(simulated), await real.logs(ran)) == ("pretending", "42\n")
    real.script(seconds=1000)
    assert await real.logs(ran) == "42\n"


async def test_a_pod_with_an_unscripted_container_is_real_and_says_so(real):
    real.script(image="db")
    mixed = await real.finish(pod("p", shell("true"), shell("true", "db", image="db:1"), restartPolicy="Never"))
    assert status(mixed, "db")["containerID"].startswith("process://")
    assert await real.events("ScriptIgnored") == [
        ("ScriptIgnored", "The pod is not simulated, because no script matches its containers main")
    ]


async def test_a_later_script_takes_over_a_pod_that_cannot_start(real):
    held = await real.until(await real.run(pod()), lambda obj: state(obj) == "CreateContainerError")
    real.script(image="app")
    assert state(await real.after(0, held)) == "running"
