"""The one loop behind training, evaluation and trace synthesis: stage by stage, turn by turn, in batches."""

import logging
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from reflect_r1.errors import VideoError
from reflect_r1.protocol.answers import ABSTENTION, parse_answer
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout, Search, StageRecord, Turn
from reflect_r1.protocol.stages import Protocol, Stage
from reflect_r1.protocol.tools import ToolError
from reflect_r1.protocol.turns import parse_call
from reflect_r1.ranks import my_share, rank
from reflect_r1.rollout.engine import Engine, Reply, TurnRequest
from reflect_r1.video.library import Clip, VideoLibrary
from reflect_r1.video.overview import plan_overview

logger = logging.getLogger(__name__)


def roll_out(
    questions: Sequence[Question], protocol: Protocol, engine: Engine, library: VideoLibrary, group_size: int = 1
) -> list[Rollout]:
    """`group_size` adjacent rollouts for each question. Those of an unreadable video have `error` set and no turns."""
    rollouts: list[Rollout] = []
    running: list[tuple[Rollout, Clip]] = []
    for question in questions:
        group = [Rollout(question, index) for index in range(group_size)]
        rollouts += group
        try:
            clip = library.open(question.video, question.start, question.end)
        except VideoError as error:
            logger.warning("Question %s failed: %s", question.id, error)
            for rollout in group:
                rollout.error = str(error)
                rollout.stages = {name: StageRecord(ending="failed") for name in protocol.stages}
            continue
        overview = plan_overview(clip, protocol.overview, engine.tiling)
        for rollout in group:
            rollout.overview = overview
            running.append((rollout, clip))

    try:
        for name in protocol.stages:
            _run_stage(name, running, protocol, engine)
    finally:
        engine.forget()  # so that no cache outlives the weights that filled it
    return rollouts


def roll_out_in_batches(
    questions: Sequence[Question], protocol: Protocol, engine: Engine, library: VideoLibrary, batch_size: int
) -> Iterator[list[Rollout]]:
    """One rollout for each question of this rank's batches. Questions about one video go together, to share it."""
    ordered = sorted(questions, key=lambda question: question.video)
    batches = my_share([ordered[start : start + batch_size] for start in range(0, len(ordered), batch_size)])
    with tqdm(total=sum(map(len, batches)), desc="Answering", unit="question", disable=rank() > 0) as progress:
        for batch in batches:
            rollouts = roll_out(batch, protocol, engine, library)
            progress.update(len(rollouts))
            yield rollouts


def _run_stage(name: str, active: list[tuple[Rollout, Clip]], protocol: Protocol, engine: Engine) -> None:
    for rollout, _ in active:
        rollout.stages[name] = StageRecord()
    while active:
        requests = [
            TurnRequest(conversation(protocol, rollout, name), protocol.max_turn_tokens, rollout, name)
            for rollout, _ in active
        ]
        for (rollout, clip), reply in zip(active, engine.generate(requests), strict=True):
            _take_turn(reply, rollout, name, clip, protocol)
        active = [(rollout, clip) for rollout, clip in active if rollout.stages[name].ending is None]


def _take_turn(reply: Reply, rollout: Rollout, name: str, clip: Clip, protocol: Protocol) -> None:
    stage, record = protocol.stages[name], rollout.stages[name]
    turn = Turn(reply.text, reply.token_ids, logprobs=reply.logprobs)
    if reply.token_ids != ():  # a full context leaves no room for even one token
        record.turns.append(turn)
    parsed = turn.parsed
    if not reply.finished:
        record.ending = "out_of_tokens"
    elif parsed.answer is not None:
        record.ending = "answered"
        record.answer = parse_answer(parsed.answer, rollout.question)
        record.abstained = stage.may_abstain and record.answer == ABSTENTION
        record.right = protocol.accepts(rollout.question, record.answer)
    elif parsed.call is None:
        record.ending = "malformed"
    elif len(record.turns) == stage.max_turns:
        record.ending = "out_of_turns"
    else:
        turn.search = _run_tool(parsed.call, stage, clip, protocol)


def _run_tool(call: str, stage: Stage, clip: Clip, protocol: Protocol) -> Search:
    search = Search()
    try:
        search.name, search.arguments = parse_call(call)
        if search.name not in stage.tools:
            raise ToolError(f"There is no such tool. The tools are: {', '.join(stage.tools) or 'none'}.")
        result = protocol.tool(search.name).run(clip, search.arguments)
        search.frames, search.text, search.targeted = tuple(result.frames), result.text, result.targeted
    except ToolError as error:
        search.error = str(error)
    return search
