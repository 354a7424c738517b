import asyncio

import pytest
from playwright.async_api import expect
from support import put, seen, soon

from remit import ScriptedModel, Workspace, call
from remit.core.updates import Delta

pytestmark = pytest.mark.needs("chromium")


class Streamer(ScriptedModel):
    """Its first reply comes word by word, as the test hands them over. None ends it."""

    def __init__(self, *later):
        super().__init__(lambda view: self.text if len(self.views) == 1 else later[len(self.views) - 2])
        self.words, self.text, self.began = asyncio.Queue(), "", False

    async def reply(self, view, listener):
        if self.began:
            return await super().reply(view, listener)
        self.began = True
        try:
            while word := await self.words.get():
                self.text += word
                listener(Delta(word))
        except asyncio.CancelledError:
            self.views.append(view)
            raise
        return await super().reply(view, lambda update: None)


class Wire:
    """A relay on loopback that can be cut, as a network is."""

    def __init__(self, url):
        self.port, self.up, self.ends = int(url.rpartition(":")[2]), True, []

    async def carry(self, reader, writer):
        async def pipe(source, sink):
            try:
                while data := await source.read(65536):
                    sink.write(data)
            except OSError:
                pass
            sink.close()

        if not self.up:
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.ends += [writer, far_writer]
        return await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    def cut(self):
        self.up = False
        for each in self.ends:
            each.transport.abort()


async def test_a_conversation_streams_folds_its_calls_and_is_found_again(root, browse):
    put(root, {"lease.md": "It ends in August."})
    model = Streamer(call("read", path="lease.md"), "In **August**.", "Something else.")
    tab = await browse(Workspace(root, model=model), "/chat")
    await tab.send("Hello there")
    model.words.put_nowait("Good *morning*")
    await expect(tab.page.locator(".turn em")).to_have_text("morning")
    await tab.page.get_by_label("Message").fill("When does the lease")
    for word in (" to you.", None):
        model.words.put_nowait(word)
    await tab.shows("1 step")
    await expect(tab.page.locator(".turn .prose")).to_have_text(["Good morning to you."])
    await tab.page.keyboard.type(" end?")  # the page was drawn again meanwhile, and has kept both text and focus
    await tab.page.keyboard.press("Enter")
    await expect(tab.page.locator(".turn strong")).to_have_text("August")
    await expect(tab.page.get_by_label("Message")).to_have_value("")
    assert [each.text.rpartition("\n")[2] for each in model.views[1].messages] == [
        "Hello there",
        "Good *morning* to you.",
        "When does the lease end?",
    ]
    await expect(result := tab.page.locator(".call pre").last).to_be_hidden()
    await tab.page.locator(".call summary").click()
    await expect(result).to_contain_text("It ends in August.")

    await tab.press("New")
    await tab.shows("What should Remit do?")
    await tab.send("Another matter")
    await tab.shows("Something else.")
    await expect(threads := tab.page.locator("#threads li")).to_have_count(2)
    await tab.page.get_by_label("Search conversations").fill("augu")
    await expect(threads).to_have_count(1)
    await threads.click()
    await expect(tab.page.locator(".turn")).to_have_count(2)


@pytest.mark.parametrize("how", ["stop", "steer"])
async def test_a_run_is_stopped_or_steered(root, browse, how):
    tab = await browse(workspace := Workspace(root, model=(model := Streamer("In French, then."))), "/chat")
    await tab.send("Write an essay")
    model.words.put_nowait("Once upon")
    await tab.shows("Once upon")
    if how == "stop":
        await tab.press("Stop")
        await tab.shows("Resume")
    await tab.send("No, in French")
    await tab.shows("In French, then.")
    assert [run.status for run in workspace.runs()] == ["done", "cancelled"]
    assert "Write an essay" in seen(model.views[-1])


async def test_attachments_reach_the_model_and_a_bad_one_loses_nothing(root, scripted, browse):
    tab = await browse(workspace := scripted("Read."), "/chat")

    async def attach(**files):
        given = [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
        await tab.page.locator("#files").set_input_files(given)

    await attach(**{"noise.bin": bytes(range(256)) * 9, "fine.txt": b"Fine."})
    await tab.send("Look at these")
    await tab.shows("Cannot attach it", "#failed")
    await expect(tab.page.get_by_label("Message")).to_have_value("Look at these")
    assert not (workspace.runs() or list((root / "work" / "attached").iterdir()))
    await tab.press("Remove")
    await attach(**{"../AGENTS.md": "Größe 12\r\n".encode("utf-16"), "b ü.csv": b"a;b\n1;2\n"})
    await tab.press("Send")
    await tab.shows("Read.")
    assert "Größe 12" in seen(workspace.model.views[0]) and "1;2" in seen(workspace.model.views[0])
    assert [path.parent.name for path in root.rglob("*AGENTS.md")] == ["attached"]


async def test_a_dropped_connection_catches_up_without_gaps_or_doubles(root, browse):
    tab = await browse(workspace := Workspace(root, model=(model := Streamer("Second answer."))))
    async with await asyncio.start_server((wire := Wire(tab.address.url)).carry, "127.0.0.1", 0) as relay:
        host = f"127.0.0.1:{relay.sockets[0].getsockname()[1]}"
        put(root, {"remit.toml": f'[service]\nhosts = ["{host}"]\n'})
        await tab.service.tick()
        await tab.page.goto(f"http://{host}/?token={tab.address.token}")
        await tab.page.goto(f"http://{host}/chat")
        await tab.send("Count")
        model.words.put_nowait("one ")
        await expect(said := tab.page.locator(".turn .prose")).to_have_text(["one"])

        wire.cut()
        await expect(tab.page.locator("#offline")).to_be_visible()
        model.words.put_nowait("two ")
        await soon(lambda: "two" in model.text)
        wire.up = True
        await expect(said).to_have_text(["one two"])
        await expect(tab.page.locator("#offline")).to_be_hidden()

        wire.cut()
        for word in ("three", None):
            model.words.put_nowait(word)
        await soon(lambda: workspace.runs()[0].status == "done" and not tab.service.runtime.running_tasks)
        await tab.send("Typed while it was down")
        await tab.shows("What you typed is kept", "#failed")
        await workspace.run("From the terminal", after=workspace.runs()[0])
        wire.up = True
        await expect(said).to_have_text(["one two three", "Second answer."])
        await expect(tab.page.get_by_label("Message")).to_have_value("Typed while it was down")
        wire.cut()


async def test_a_message_whose_answer_was_lost_is_one_run_when_sent_again(scripted, browse):
    tab = await browse(workspace := scripted("Once."), "/chat")

    async def lose(route):
        await route.fetch()
        await route.abort()

    await tab.page.route("**/chat", lambda route: lose(route) if route.request.method == "POST" else route.fallback())
    await tab.send("Do it")
    await tab.shows("did not answer", "#failed")
    await tab.page.unroute("**/chat")
    await tab.press("Send")
    await tab.shows("Once.")
    assert len(workspace.runs()) == 1


async def test_a_drawing_leaves_the_focus_where_it_is(scripted, browse):
    tab = await browse(workspace := scripted("One.", "Two."), "/chat")
    await tab.send("First")
    await tab.shows("1 step")
    await (search := tab.page.get_by_role("searchbox")).focus()
    await workspace.run("Second")
    await tab.shows("Second", "#threads")
    await tab.page.keyboard.type("fir")
    await expect(tab.page.locator("#threads")).not_to_contain_text("Second")
    await tab.page.keyboard.type("st")
    await expect(search).to_have_value("first")


async def test_an_unsent_message_outlasts_a_visit_elsewhere_and_a_sent_one_does_not(scripted, browse):
    tab = await browse(scripted("One."), "/chat")
    await (box := tab.page.get_by_label("Message")).fill("Half a thought")
    await tab.page.goto("/memory")
    await tab.page.goto("/chat")
    await expect(box).to_have_value("Half a thought")
    await tab.page.keyboard.press("Enter")
    await tab.shows("1 step")
    await tab.page.goto("/chat")
    await expect(box).to_have_value("")


async def test_a_command_of_the_terminal_is_not_left_to_the_model(scripted, browse):
    tab = await browse(workspace := scripted("Done."), "/chat")
    await tab.send("/diff")
    await tab.shows("There is no /diff here", "#failed")
    assert not workspace.runs()


async def test_attachments_add_up_and_can_be_removed(scripted, browse):
    tab = await browse(scripted(), "/chat")
    for name in ("a.txt", "b.txt"):
        await tab.page.locator("#files").set_input_files({"name": name, "mimeType": "text/plain", "buffer": b"x"})
    await tab.shows("a.txt, b.txt", "#attached")
    await tab.press("Remove")
    assert await tab.page.evaluate("document.getElementById('files').files.length") == 0


async def test_with_an_edit_open_the_original_cannot_be_approved(scripted, browse, tmp_path):
    tab = await browse(scripted(call("write", path=str(tmp_path / "far"), content="original"), "Done."), "/chat")
    await tab.send("Write it")
    await expect(tab.page).to_have_title("(1) Chat · Remit")
    await tab.press("Edit")
    await expect(tab.page.get_by_role("button", name="Approve", exact=True)).to_be_hidden()
    await expect(tab.page.get_by_role("button", name="Approve as edited")).to_be_in_viewport()


async def test_an_undoing_and_a_verdict_leave_their_marks(scripted, browse):
    tab = await browse(scripted(call("write", path="a.md", content="x"), "Done."), "/chat")
    await tab.send("Write it")
    for button, mark in (("Undo", "undone"), ("Good", "judged good")):
        await tab.press(button)
        await tab.shows(mark, ".turn")
    await expect(tab.page.locator(".turn summary", has_text="Bad")).to_have_count(0)
