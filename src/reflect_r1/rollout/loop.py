"""The one loop behind training, evaluation and trace synthesis: stage by stage, turn by turn."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from reflect_r1.errors import UserError
from reflect_r1.protocol.answers import ABSTENTION, may_exit_early, parse_answer
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.frames import Tiling
from reflect_r1.protocol.grammar import next_turn_grammar
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout, Search, StageRecord, Turn
from reflect_r1.protocol.stages import Protocol
from reflect_r1.protocol.subtitles import cues_to_show
from reflect_r1.protocol.tools import ToolError
from reflect_r1.protocol.turns import parse_call
from reflect_r1.readers.subtitles import read_subtitles
from reflect_r1.rollout.engine import Engine, Reply, TurnRequest
from reflect_r1.video.identity import source_digest
from reflect_r1.video.library import Clip, VideoLibrary
from reflect_r1.video.overview import plan_overview

logger = logging.getLogger(__name__)

_SEARCH_FIRST = "Do not answer yet. Search the video first."


@dataclass(frozen=True)
class Aids:
    """Help that a model never gets in training, and in evaluation only on request.

    Attributes:
        constrain: Hold each turn to its grammar.
        insist: Refuse, once in a stage, an answer that comes before any search.
        early_exit: Skip the later stages if the first two agree.
        on_stage: Called with a rollout and the name of the stage that it has just finished.
    """

    constrain: bool = False
    insist: bool = False
    early_exit: bool = False
    on_stage: Callable[[Rollout, str], None] | None = None


UNAIDED = Aids()


def roll_out(
    questions: Sequence[Question], protocol: Protocol, engine: Engine, library: VideoLibrary, group_size: int = 1
) -> list[Rollout]:
    """`group_size` adjacent rollouts for each question. Those that could not be run have `error` set."""
    try:
        return run_stages(questions, protocol, engine, library, group_size)
    finally:
        engine.forget()  # so that no cache outlives the weights that filled it


def run_stages(
    questions: Sequence[Question],
    protocol: Protocol,
    engine: Engine,
    library: VideoLibrary,
    group_size: int = 1,
    aids: Aids = UNAIDED,
) -> list[Rollout]:
    """`roll_out`, for a caller that has the engine forget when it is done."""
    if aids.constrain and not engine.can_constrain:
        raise UserError("Decoding can be constrained only for a model that runs here, with a byte-level tokenizer.")
    running: list[tuple[Rollout, Clip | None]] = []
    for question in questions:
        first, clip = Rollout(question, constrained=aids.constrain), None
        try:
            clip = _open(first, protocol, engine.tiling, library) if protocol.uses_video else None
        except UserError as error:
            _fail(first, str(error))
        running += [(replace(first, index=index, stages={}), clip) for index in range(group_size)]
    active = running
    for place, name in enumerate(protocol.stages):
        if place == 2 and aids.early_exit:
            for rollout, _ in active:
                rollout.early_exit = may_exit_early([record.answer for record in rollout.stages.values()])
            active = [(rollout, clip) for rollout, clip in active if not rollout.early_exit]
        _run_stage(name, active, protocol, engine, aids)
        for rollout, _ in active:
            if aids.on_stage and not rollout.error:
                aids.on_stage(rollout, name)
    return [rollout for rollout, _ in running]


def _open(rollout: Rollout, protocol: Protocol, tiling: Tiling, library: VideoLibrary) -> Clip:
    question = rollout.question
    clip = library.open(question.video, question.start, question.end)
    rollout.overview, rollout.search_settings = plan_overview(clip, protocol.overview, tiling), library.settings
    rollout.source_digest = source_digest(question, library.store.cache)
    if question.subtitles and any(stage.sees_overview for stage in protocol.stages.values()):
        cues = read_subtitles(question.subtitles, question.subtitle_offset)
        # The overview leaves half of the context. At two characters a token or more, cues take at most half of that.
        rollout.subtitles = cues_to_show(cues, rollout.overview, max_characters=tiling.context // 2)
    return clip


def _fail(rollout: Rollout, error: str) -> None:
    logger.warning("Question %s failed: %s", rollout.question.id, error)
    rollout.error = error


def _run_stage(
    name: str, active: list[tuple[Rollout, Clip | None]], protocol: Protocol, engine: Engine, aids: Aids
) -> None:
    stage = protocol.stages[name]
    for rollout, clip in active:
        record = rollout.stages[name] = StageRecord(ending="failed" if rollout.error else None)
        if stage.retrieves and not rollout.error:
            call = json.dumps({"name": stage.retrieves, "arguments": {"query": rollout.question.question}})
            record.retrieval = _run_tool(call, (stage.retrieves,), clip, protocol)
    while active := [(rollout, clip) for rollout, clip in active if rollout.stages[name].ending is None]:
        requests = [_request(rollout, name, protocol, aids) for rollout, _ in active]
        for (rollout, clip), reply in zip(active, engine.generate(requests), strict=True):
            if reply.error:
                _fail(rollout, reply.error)
                rollout.stages[name].ending = "failed"
            else:
                _take_turn(reply, rollout, name, clip, protocol, aids)


def _request(rollout: Rollout, name: str, protocol: Protocol, aids: Aids) -> TurnRequest:
    grammar = next_turn_grammar(protocol, rollout, name) if aids.constrain else None
    max_tokens = grammar.max_tokens if grammar else protocol.max_turn_tokens
    return TurnRequest(conversation(protocol, rollout, name), max_tokens, rollout, name, grammar)


def _take_turn(reply: Reply, rollout: Rollout, name: str, clip: Clip | None, protocol: Protocol, aids: Aids) -> None:
    stage, record = protocol.stages[name], rollout.stages[name]
    turn = Turn(reply.text, reply.token_ids, usage=reply.usage, logprobs=reply.logprobs)
    if reply.token_ids != ():  # a full context leaves no room for even one token
        record.turns.append(turn)
    parsed = turn.parsed
    if not reply.finished:
        record.ending = "out_of_tokens"
    elif aids.insist and stage.tools and parsed.answer is not None and len(record.turns) == 1 < stage.max_turns:
        turn.search = Search(error=_SEARCH_FIRST)
    elif parsed.answer is not None or not stage.needs_tags:
        record.ending = "answered"
        record.answer = parse_answer(record.response or "", rollout.question)
        record.abstained = stage.may_abstain and record.answer == ABSTENTION
        record.right = protocol.accepts(rollout.question, record.answer)
    elif parsed.call is None:
        record.ending = "malformed"
    elif len(record.turns) == stage.max_turns:
        record.ending = "out_of_turns"
    else:
        turn.search = _run_tool(parsed.call, stage.tools, clip, protocol)


def _run_tool(call: str, tools: Sequence[str], clip: Clip | None, protocol: Protocol) -> Search:
    search = Search()
    try:
        search.name, search.arguments = parse_call(call)
        if search.name not in tools:
            raise ToolError(f"There is no such tool. The tools are: {', '.join(tools) or 'none'}.")
        result = protocol.tool(search.name).run(clip, search.arguments)
        search.frames, search.text, search.targeted = tuple(result.frames), result.text, result.targeted
    except ToolError as error:
        search.error = str(error)
    return search
