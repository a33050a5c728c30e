import pytest

from reflect_r1.protocol.answers import ABSTENTION, is_right, parse_answer
from reflect_r1.protocol.questions import Question

QUESTION = Question("q", "v", "?", ("A lamp", "A dog runs off", "The CD and USB drive", "Both"), "C")


@pytest.mark.parametrize(
    "response",
    [
        *("C", "c", "(C)", "C.", "C)", "[C]", "**C**", " C\n", "Option C", "\uff23"),
        *("Answer: C", "Best answer: C", "The answer is C.", "**Answer:** c", "The best option is: (C)"),
        *("C. The CD and USB drive", "(c) the cd and usb drive.", "the CD and USB drive", "C: a drive of some kind"),
        *("Based on the frames, C", "A drive is shown, so C.", "I think C is right", "Answer: A. No, the answer is C"),
        *("<think>Perhaps A.</think><answer>C</answer>", "<think><answer>A</answer></think>C"),
    ],
)
def test_ways_to_say_c(response):
    assert parse_answer(response, QUESTION) == "C"


@pytest.mark.parametrize(
    ("expected", "responses"),
    [
        ("C", ["C", "c", "(C)", "C.", "**C**", "Answer: C", "Best answer: C", "`C`", "ANSWER - C", "__C__", "$C$"]),
        ("C", ["\\boxed{C}", "Final Answer:\nC", "The correct answer is (c).", "'C'", "\u201cC\u201d", "C\u3002"]),
        (
            "C",
            ["C. The CD and USB drive", "the CD and USB drive", "THE CD AND USB DRIVE.", "C) the CD and USB drive"],
        ),
        ("C", ["The answer is the CD and USB drive.", "C - The CD and USB drive", "**C. The CD and USB drive**"]),
        ("B", ["B. A dog runs off", "(B) A dog runs off.", "b: A dog runs off", "A dog runs off", "B A dog runs off"]),
        (
            "D",
            [
                "Based on the frames, D",
                "Clearly D.",
                "Answer: D\nA is too early.",
                "After all, D",
                "Because of the light, it's (D)",
                "A look shows D",
            ],
        ),
        ("C", ["<think>Perhaps A.</think><answer>C</answer>", "<think>B?\nD?</think>\n<answer>\n(C)\n</answer>"]),
        ("C", ["Perhaps A. <answer>C</answer>", "Perhaps A.</think>C", "<think>Perhaps A.</think>Answer: C"]),
        (None, ["A or B or C or D", "E", "", "A, B, C, D", "ABCD", "A and C", "(E)", "e.", "\n", "<answer></answer>"]),
        (
            None,
            [
                "Either C or D",
                "C, or maybe D",
                "A) or B)",
                "Not D",
                "All but D",
                "It cannot be D",
                "A\nB\nC",
                "<tool_call>C</tool_call>",
            ],
        ),
        (ABSTENTION, ["I don't know", "I don\u2019t know.", "I DON'T KNOW!", "I dont know", "**I do not know.**"]),
        (ABSTENTION, ["Sorry, I don't know.", "I don't know if it is C", "<answer>I cannot tell</answer>"]),
    ],
)
def test_responses_that_other_scorers_misread(expected, responses):
    question = Question("q", "v", "?", ("A lamp", "A dog runs off", "The CD and USB drive", "Nothing"), "C")
    assert {it: parse_answer(it, question) for it in responses} == dict.fromkeys(responses, expected)


@pytest.mark.parametrize(("response", "letter"), [("B. A dog runs off", "B"), ("A dog runs off", "B"), ("Both", "D")])
def test_an_options_words_are_not_taken_for_letters(response, letter):
    assert parse_answer(response, QUESTION) == letter


@pytest.mark.parametrize(
    "response",
    [
        *("", " ", "E", "E. None", "A or B or C or D", "A or C", "A, C", "A/C", "A. B. C. D.", "Answer: A or C"),
        *("A. The CD and USB drive", "It is not C", "C is wrong", "A cat", "<think>C", "Definitely"),
        *("<answer>A</answer><answer>C</answer>", "A. A lamp B. A dog runs off"),
    ],
)
def test_no_single_answer_is_never_guessed(response):
    assert parse_answer(response, QUESTION) is None


@pytest.mark.parametrize("response", ["I don't know", "I don\u2019t know.", "i do not know", "Answer: not sure"])
def test_abstentions(response):
    assert parse_answer(response, QUESTION) == ABSTENTION


def test_an_option_that_says_i_dont_know_is_a_choice():
    assert parse_answer("I don\u2019t know.", Question("q", "v", "?", ("yes", "I don't know"), "B")) == "B"


def test_either_of_two_equal_options_is_right():
    question = Question("q", "v", "?", ("two", "three", "two"), "C")
    assert [is_right(question, letter) for letter in "ABC"] == [True, False, True]


def test_free_text():
    question = Question("q", "v", "?", answer="A red car")
    assert is_right(question, parse_answer("<answer> a red  car.</answer>", question))
    assert not is_right(question, "a red cart")
    assert parse_answer("I don't know", question) == ABSTENTION
