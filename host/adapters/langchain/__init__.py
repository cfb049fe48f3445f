"""hookfold as a middleware of a LangChain agent. `docs/guides/langchain.md` says what maps to what.

LangChain has a plain and an async form of each middleware method. Both call one private coroutine here: the async form
awaits it, and the plain form runs it with `finish`, on a gateway that blocks instead of suspending.

`prompts.py` handles the user's messages, `tools.py` the tool calls, and `model.py` the model's responses.
"""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NotRequired
from uuid import uuid4

from hookfold.host.adapters.common.gateway import Gateway, PlainMap, expect_host
from hookfold.host.adapters.common.turns import PromptDropped, ShowText, TurnEvents
from hookfold.host.base.arguments import expect, expect_functions, expect_map
from hookfold.host.base.extras import needs_extra
from hookfold.host.blocking import BlockingHost
from hookfold.host.bridge import call_either, finish
from hookfold.host.dispatch.core import Core
from hookfold.host.dispatch.request import Ask
from hookfold.host.runtime.host import Host

with needs_extra("langchain"):
    from langchain.agents.middleware import (
        AgentMiddleware,
        AgentState,
        ModelRequest,
        ModelResponse,
        ToolCallRequest,
        hook_config,
    )
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, SystemMessage, convert_to_messages
    from langchain_core.runnables import RunnableConfig, ensure_config

    from hookfold.host.adapters.langchain.chunks import stop_reason
    from hookfold.host.adapters.langchain.control import is_control_flow
    from hookfold.host.adapters.langchain.model import ModelStep, hooked
    from hookfold.host.adapters.langchain.prompts import digest, is_prompt, submit_all
    from hookfold.host.adapters.langchain.tools import MiddlewareCalls, reason_to_stop

__all__ = ["Hookfold", "PromptDropped"]


class _HookfoldState(AgentState[Any]):
    """The agent's state, with the two private fields that this middleware keeps in it."""

    #: The turn's `id`, when it `began`, its `steps` so far, and why its prompt was `dropped`.
    hookfold_turn: NotRequired[Annotated[PlainMap, PrivateStateAttr]]
    #: The digests of the messages that have passed `prompt.submit`, for a thread that outlives the process.
    hookfold_passed: NotRequired[Annotated[list[str], PrivateStateAttr]]


class Hookfold(AgentMiddleware[Any, Any, Any]):
    """Sends an agent's prompts, tool calls and model responses through a host's plugins. List it first.

    The embedder makes it, and it is good for as long as its host is open. All that it knows of a run is in the graph's
    state, so one instance serves any number of runs, and a paused run can resume in another process.
    """

    state_schema = _HookfoldState

    def __init__(
        self,
        host: Host | BlockingHost,
        *,
        check: Core | None = None,
        ask: Ask | None = None,
        session: str | Callable[[RunnableConfig], str | None] | None = None,
        models: Mapping[str, BaseChatModel] | None = None,
        show: ShowText | None = None,
    ) -> None:
        expect_host(host)
        expect_functions(check=check, ask=ask, show=show)
        if not callable(session):
            expect("session", session, str | None, "a string or a function")
        self.host = host
        self.check = check
        self.ask = ask
        self.session = session
        self.show = show
        self.models = expect_map("models", models, "models, by name")

    def submit(self, input: PlainMap, config: RunnableConfig | None = None) -> PlainMap:
        """Return the agent's input as `prompt.submit` leaves it, or raise `PromptDropped`.

        LangGraph saves an input before any middleware sees it, so only this keeps the original out of checkpoints.
        """
        return finish(self._submit_input(self._sync_gateway(), input, config))

    async def asubmit(self, input: PlainMap, config: RunnableConfig | None = None) -> PlainMap:
        """Do as `submit` does, from async code."""
        return await self._submit_input(self._async_gateway(), input, config)

    def before_agent(self, state: Any, runtime: Any) -> PlainMap:
        return finish(self._begin(self._sync_gateway(), state))

    async def abefore_agent(self, state: Any, runtime: Any) -> PlainMap:
        return await self._begin(self._async_gateway(), state)

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Any) -> PlainMap:
        return finish(self._next_step(self._sync_gateway(), state))

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: Any, runtime: Any) -> PlainMap:
        return await self._next_step(self._async_gateway(), state)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        if _why_stopped(request.state):  # A tool's `Command` can go straight to the model, past `before_model`.
            return ModelResponse([])
        return handler(finish(self._hooked(self._sync_gateway(), request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        if _why_stopped(request.state):
            return ModelResponse([])
        return await handler(await self._hooked(self._async_gateway(), request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        async def handle(request: ToolCallRequest) -> Any:
            return handler(request)

        return finish(self._calls(self._sync_gateway(), request.state).take(request, handle))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await self._calls(self._async_gateway(), request.state).take(request, handler)

    def after_agent(self, state: Any, runtime: Any) -> None:
        finish(self._complete(self._sync_gateway(), state))

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await self._complete(self._async_gateway(), state)

    def _sync_gateway(self) -> Gateway:
        if not isinstance(self.host, BlockingHost):
            raise TypeError(
                "an async host needs the agent's ainvoke or astream; "
                "for invoke or stream, open the host with hookfold.host.blocking.open_host"
            )
        return Gateway(self.host, is_control_flow, blocks=True)

    def _async_gateway(self) -> Gateway:
        return Gateway(self.host, is_control_flow)

    def _session(self, state: PlainMap, config: RunnableConfig | None = None) -> str | None:
        """Return the session: the embedder's choice, or else the thread's id, or else the turn's."""
        config = ensure_config(config)
        if callable(self.session):
            return self.session(config)
        thread = config.get("configurable", {}).get("thread_id")
        if self.session:
            return self.session
        if thread is not None:
            return str(thread)
        return _turn_id(state)

    def _calls(self, gateway: Gateway, state: PlainMap) -> MiddlewareCalls:
        return MiddlewareCalls(gateway, self.check, self.ask, self._session(state), _turn_id(state))

    async def _submit_input(self, gateway: Gateway, input: PlainMap, config: RunnableConfig | None) -> PlainMap:
        given = input["messages"]
        messages = convert_to_messages(given if isinstance(given, list) else [given])
        outcome = await submit_all(TurnEvents(gateway, self._session({}, config)), messages)
        if outcome.dropped is not None:
            raise PromptDropped(outcome.dropped)
        return {**input, "messages": outcome.messages}

    async def _submit_state(self, gateway: Gateway, state: PlainMap, turn: PlainMap) -> tuple[PlainMap, str]:
        """Submit the thread's new prompts. Return the update of the state, and the text of the newest prompt.

        A drop is only noted, and `_turn_of` raises it in a later step. Raising here would lose the update, and so leave
        the prompt in the thread.
        """
        known = set(state.get("hookfold_passed", ()))
        outcome = await submit_all(
            TurnEvents(gateway, self._session({"hookfold_turn": turn})), state["messages"], known
        )
        prompts = list(filter(is_prompt, outcome.messages))
        update: PlainMap = {"hookfold_turn": {**turn, "dropped": outcome.dropped}}
        if outcome.changes:
            update["messages"] = outcome.changes
        if (passed := set(map(digest, prompts))) != known:
            update["hookfold_passed"] = sorted(passed)
        return update, str(prompts[-1].text) if prompts else ""

    async def _begin(self, gateway: Gateway, state: PlainMap) -> PlainMap:
        """Open a turn: submit its prompts and, unless the newest was dropped, raise `turn.start`."""
        turn = _new_turn()
        update, text = await self._submit_state(gateway, state, turn)
        if update["hookfold_turn"]["dropped"] is None:
            await TurnEvents(gateway, self._session(update)).start(turn["id"], text)
        return update

    async def _next_step(self, gateway: Gateway, state: PlainMap) -> PlainMap:
        """Count a request to the model, and submit any prompt that has joined the thread since the last.

        If a hook has said `stop` of a call of this turn, end the turn instead.
        """
        turn = _turn_of(state)
        if _why_stopped(state):
            return {"jump_to": "end"}
        return (await self._submit_state(gateway, state, {**turn, "steps": turn["steps"] + 1}))[0]

    async def _hooked(self, gateway: Gateway, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """Return the request with the system message that `prompt.context` gives, and a model behind `turn.step`."""
        state = dict(request.state)
        turn = _turn_of(state)
        session = self._session(state)
        if gateway.is_heard("prompt.context"):
            blocks = [{"name": "system", "text": str(request.system_message.text)}] if request.system_message else []
            if (passed := await TurnEvents(gateway, session).context(blocks)) is not None:
                text = "\n\n".join(block["text"] for block in passed)
                request = request.override(system_message=SystemMessage(text) if text else None)
        if not gateway.is_heard("turn.step"):
            return request
        e = {"turn_id": turn["id"], "index": max(turn["steps"] - 1, 0)}
        return hooked(request, ModelStep(gateway, session, e, self.models))

    async def _complete(self, gateway: Gateway, state: PlainMap) -> None:
        """Raise `turn.complete`. The turn was aborted if a hook stopped it, or its last prompt has no answer."""
        turn = _turn_of(state)
        if (why_stopped := _why_stopped(state)) and self.show:
            await call_either(self.show, why_stopped)
        if gateway.is_heard("turn.complete"):
            last = next((m for m in reversed(state["messages"]) if isinstance(m, AIMessage) or is_prompt(m)), None)
            e = {"turn_id": turn["id"], "answer": "", "reason": "aborted"}
            if isinstance(last, AIMessage) and not why_stopped:
                is_refusal = stop_reason(last) in ("refusal", "content_filter")
                e |= {"answer": str(last.text), "reason": "refusal" if is_refusal else "answer"}
            e["duration_ms"] = max(time.time() - turn["began"], 0) * 1000
            await TurnEvents(gateway, self._session(state)).complete(e, self.show)


def _new_turn() -> PlainMap:
    return {"id": str(uuid4()), "began": time.time(), "steps": 0}


def _turn_id(state: Mapping[str, Any]) -> str | None:
    turn_id: str | None = state.get("hookfold_turn", {}).get("id")
    return turn_id


def _why_stopped(state: Mapping[str, Any]) -> str | None:
    return reason_to_stop(state["messages"], turn_id) if (turn_id := _turn_id(state)) else None


def _turn_of(state: PlainMap) -> PlainMap:
    """Return the turn that is under way, or raise `PromptDropped` if its prompt was.

    A thread that was saved without this middleware has no turn, and is given a new one.
    """
    turn: PlainMap = state.get("hookfold_turn") or _new_turn()
    if turn.get("dropped") is not None:
        raise PromptDropped(turn["dropped"])
    return turn
