import subprocess
import sys
from decimal import Decimal

import pytest

from grpo.env.rewards.math_answers import score, scores_itself

# Each row has the row's answer, completions that get 1, and completions that get 0.
CASES = [
    ("48", ["Answer: Mrs. Sherman fed 48 pieces to the chickens.", "She has 48 dozen."], []),
    ("10", ["The answer is: 15 petals (daisies) - 5 petals (orchids) = 10 extra petals."], []),
    ("15", [], ["The answer is: 15 petals (daisies) - 5 petals (orchids) = 10 extra petals."]),
    # A calculation that is not carried out is no answer.
    (
        "82",
        ["49 + 33 = 82", r"\boxed{49 + 33 = 82}", r"\boxed{\frac{164}{2}}"],
        [
            "To find the value of 49 + 33, we can break down the problem into",
            *(
                rf"\boxed{{{each}}}"
                for each in ("49+33", "100 - 18", r"41 \times 2", r"164 \div 2", "(40 + 1) * 2")
            ),
            "What is 164 / 2?",
            "The answer is 41 x 2.",
        ],
    ),
    ("49 + 33", ["82", "33 + 49"], []),
    # These have units and other words.
    (
        r"3\sqrt{2} cm",
        [r"So \boxed{3\sqrt{2}}.", r"It is 3\sqrt{2} cm long.", "3√2", r"\boxed{\sqrt{18}\text{ cm}}"],
        [r"So \boxed{3}.", "2"],
    ),
    (r"\frac{5}{4} cups", [r"\boxed{1.25}", "She needs 1 1/4 cups.", "1¼", "5/4"], [r"\boxed{5}", "4"]),
    (r"2\pi square units", [r"\boxed{2\pi}", "The area is 2π.", "2 pi"], [r"\boxed{2}"]),
    (
        r"5 \text{ cm}^2",
        [r"\boxed{5}", "5 cm²", r"\boxed{5\,\mathrm{cm}^{2}}", "5 square centimeters"],
        ["25", r"\boxed{5 \text{ m}^2}"],
    ),
    (
        "18 dollars",
        [r"\boxed{\$18}", "18.00", r"\boxed{\text{18 dollars}}", "It is $18 per day."],
        ["18 cents", "19 dollars"],
    ),
    ("90 degrees", [r"\boxed{90^\circ}", "It is 90°.", r"\boxed{90^{\circ}}", "90"], ["45 degrees"]),
    ("50%", ["50", "0.5", r"\boxed{50\%}", "It is 50 percent.", r"\boxed{\frac12}"], ["5%", "0.5%"]),
    (r"12.5\%", ["12.5", "0.125", r"It is $12.5$%."], ["12"]),
    ("5 m", ["5", "5 meters", "It is 5m.", r"\boxed{5m}", r"\boxed{5\text{m}}"], ["5 km", "5x"]),
    ("9.8 m/s^2", ["9.8", r"\boxed{9.8\ \text{m/s}^2}"], ["9"]),
    ("60 km/h", ["60", "60 kilometers per hour"], ["60 mph"]),
    ("4:30 p.m.", [r"\boxed{4:30 \text{ PM}}", "4:30"], ["4:30 am", "4"]),
    ("2x", [r"\boxed{2 x}", "The answer is 2x.", r"\boxed{x+x}"], ["2", "2y"]),
    ("3 m n", [r"\boxed{3mn}", r"\boxed{3nm}"], ["3", "3m"]),
    ("2mg", ["2 mg"], ["2"]),
    ("a + b", [r"After 2 steps we get \(a+b\)."], ["2"]),
    ("100000", [r"We get \(100,000\).", "100000 T-shirts", "A: 100000", "He swam 100000 lengths."], []),
    ("310", ["With 10 students, 320-10=310 students join.", r"It goes in \boxed{}: 310"], ["10"]),
    ("5 sq. ft.", ["5", "It is 5. OK."], ["4\n5", "<answer>\n4\n5\n</answer>"]),
    ("2 ab", ["2ba"], ["2"]),
    ("4 abc", ["4abc"], ["4"]),
    ("2 + 3 s", ["3s + 2"], ["2"]),
    (
        "2",
        [r"\boxed{2 \text{ apples}}", "2nd"],
        [
            r"\boxed{2x}",
            r"\boxed{2t}",
            "It is 2 million.",
            r"\boxed{2\text{ million}}",
            "It is 2 thirds.",
            "2 and a half",
            "2 squared",
            "negative 2",
            "It is not 2.",
            "2 or more",
            r"\boxed{2 \text{ hours } 30 \text{ minutes}}",
        ],
    ),
    (
        "2 million",
        ["2,000,000", "It costs $2 million.", r"\boxed{2 \times 10^6}", "It is $2$ million."],
        ["2", "2 billion"],
    ),
    ("1.1 billion dollars", ["1100000000", "1100 million"], ["1.1"]),
    ("2 hours 30 minutes", [r"\boxed{2 \text{ hours } 30 \text{ minutes}}"], ["2", "30", "60"]),
    # These have several values.
    (
        "14 and 35",
        [
            r"\boxed{14, 35}",
            "35 and 14",
            r"$\boxed{14}$ and $\boxed{35}$",
            "Tom is 14 and Ann is 35.",
            r"\boxed{14 \text{ and } 35}",
        ],
        [r"\boxed{35}", "14", "14, 35, 49", "49"],
    ),
    ("14 cm and 35 cm", ["14, 35", "The sides are 35 cm and 14 cm."], ["35 cm"]),
    (
        "x = 2 or x = 7",
        [r"\boxed{7, 2}", "So $x=7$ or $x=2$.", "The roots are x = 2 and x = 7."],
        [r"\boxed{7}", "x = 2"],
    ),
    ("x = 2, y = 7", ["(2, 7)", "y = 7, x = 2", "2, 7"], ["(7, 2)", "x = 7, y = 2"]),
    ("1, 2, 3", ["3,2,1", r"\boxed{\{1,2,3\}}", "They are 1, 2, and 3."], ["1, 2", "3", "123", "6"]),
    ("The roots are 2 and 7.", ["7, 2"], ["7"]),
    ("(1, 2)", [r"\boxed{\left(1,2\right)}", "The point is (1, 2)."], ["(2, 1)", "[1, 2]", "2"]),
    ("(3, 1, 2)", ["(3,1,2)"], ["(1, 2, 3)"]),
    (r"[0,100)", ["[0, 100)", r"\boxed{0 \le x < 100} means \boxed{[0,100)}"], ["(0, 100)", "100"]),
    (r"(-\infty, 1) \cup (2, \infty)", [r"\boxed{(2,\infty)\cup(-\infty,1)}"], [r"(2, \infty)"]),
    (r"1 \pm \sqrt{2}", [r"\boxed{1+\sqrt2, 1-\sqrt2}"], [r"1+\sqrt2"]),
    ("1,200", ["1200", r"\boxed{1{,}200}", r"\boxed{1\,200}", "It is $1,200."], ["1, 200", "200"]),
    ("1,200 and 3,400", ["3400, 1200"], ["3400"]),
    (
        "7",
        ["Out of 30, 7 are left.", "After 3 days, 7 eggs remain.", "It is 7, not 8."],
        [
            r"\boxed{3, 7}",
            r"\boxed{3 4}",
            r"\boxed{3} or \boxed{7}",
            r"\boxed{7} or 8",
            "\\boxed{3}\n\\boxed{7}",
            "The answer is 7 or 8.",
            "It is 6 apples or maybe 7 apples.",
            "It could be 5, 6, 7.",
            "The roots are 2 and 7.",
            "The answer is 7. Or 8.",
            "The answer is 6 or the answer is 7.",
            "#### 7 or 8",
        ],
    ),
    # These are tiny, huge or rounded.
    *(
        (
            solution,
            [
                r"\boxed{2 \times 10^{-7}}",
                "It is 2e-7.",
                "2E-07",
                "It is 2*10^-7 m.",
                "0.0000002",
                "2 x 10⁻⁷",
            ],
            [r"\boxed{4 \times 10^{-7}}", "0", "2.01e-7", "2", "-2e-7"],
        )
        for solution in ["2e-7", "2E-07", r"2 \times 10^{-7}", "2*10^-7", "0.0000002", 2e-07, Decimal("2E-7")]
    ),
    (0, ["0.0"], ["1e-9", "10^{-30}"]),
    ("10^{-20}", ["1e-20"], ["10^{-21}"]),
    (r"\frac{1}{2^{100}}", ["2^{-100}"], ["2^{-99}"]),
    ("(2e-7, 4e-7)", ["(0.0000002, 0.0000004)"], ["(4e-7, 2e-7)"]),
    ("6.626e-34", [r"\boxed{h = 6.626 \cdot 10^{-34} \text{ J s}}"], ["6.627e-34"]),
    (6.022e23, [r"6.022 \times 10^{23}", "602200000000000000000000"], ["6.023e23", "6.022e22"]),
    ("2^{100}", ["1.2676506002282294e+30", str(2**100)], [str(2**100 + 1), "1.3e30"]),
    (1000000, ["1e6"], ["1000001", "1.000001e6"]),
    (r"\frac{1}{3}", ["0.333333", "0.33333333", r"\boxed{\dfrac13 \approx 0.33}"], ["0.33"]),
    ("1/30", ["0.033333"], ["0.03"]),
    (r"\frac{1}{30000000}", ["3.33333e-8"], ["3e-8"]),
    # These are choices.
    *(
        (
            solution,
            ["The answer is C.", "Answer: (C)", "**C**", r"\boxed{(C) 12}", "C", "c", "C. 12"],
            [r"\boxed{B}", "C or D", "The answer is not C.", "12"],
        )
        for solution in ["C", "(C)", "c", "C)", r"\text{C}", "The answer is C."]
    ),
    (
        "C",
        [
            "I think it is C.",
            "A good guess is option C.",
            "The answer is C because A is wrong.",
            "Answer: (C) Vitamin D",
            "<answer>C</answer>",
            "**Answer:**\nC",
            "#### C",
            "C is correct. B is wrong.",
            r"\boxed{\textbf{(C)}\ 12}",
            "The answer is C. I hope it helps.",
        ],
        ["A. 1\nB. 2\nC. 3", r"\boxed{A} or \boxed{C}", "Answer: (C) or (D)", "C is wrong."],
    ),
    (
        "(A)",
        [r"\boxed{A}", "The answer is A.", "A is correct.", "The answer is A because it fits."],
        ["A cat has four legs.", "The answer is a number.", "A or B", "Answer: A triangle"],
    ),
    ("E", [r"\boxed{\text{E}}"], ["2.718282", r"\boxed{\exp(1)}"]),
    ("I", ["The answer is I.", r"\boxed{I}"], ["I do not know.", "I'm lost.", r"\boxed{\sqrt{-1}}"]),
    ("e", [r"\boxed{e}", r"\boxed{e^1}"], [r"\boxed{e^2}"]),
    ("A, C", ["C and A"], ["A", "A, B, C"]),
    ("(B) 12", ["B", "12"], ["A", "13"]),
    # These mark the final answer in different ways.
    (
        "8",
        [
            "<answer>8</answer>",
            "<answer>9</answer> <answer>\n8\n</answer> in 3 steps",
            r"<answer>\boxed{8}</answer>",
            "<answer>She has 8 eggs.</answer>",
        ],
        [
            "Maybe 8? No. <answer>9</answer>",
            r"\boxed{8} <answer>9</answer>",
            "8 <answer></answer>",
            "<answer>8 or 9</answer>",
        ],
    ),
    (
        r"\frac{\sqrt3}{2}",
        [r"<answer>\frac{\sqrt{3}}{2}</answer>", "It is\n\\[\n\\frac{\\sqrt3}{2}\n\\]", "sqrt(3)/2"],
        ["<answer>2</answer>"],
    ),
    (
        "9 * 2 = 18\n#### 18",
        [
            "The answer is 9 eggs.\n#### 18",
            "####18",
            "#### $18\nI checked 2 times.",
            "#### Step 3: Add\nShe makes $18.",
            "#### 3. Add\nShe makes $18.",
            "#### Final Answer\n18",
            "The answer is 18. That took 3 steps.",
            "The answer is 18 (9 * 2).",
            "She makes $18 a day. Good luck!",
            "So 9 eggs * $2 = $18.",
            "The answer is 9 eggs * 2 = 18.",
            "She makes **$18**!",
            "There are 18 values of $x$.",
            r"\boxed{9}. Wait, that is wrong: \boxed{18}",
            r"\boxed{9}. No, the final answer is 18.",
            r"\boxed{\mathbf{18}}",
            r"So \(\text{Total} = 9 \times 2 = 18\).",
            "Answer: She has 9 eggs. She makes $18.",
        ],
        [
            "The answer is 18.\n#### 19",
            "#### Step 18: Add",
            "#### Step 18: Add\nShe makes $19.",
            r"\boxed{18",
            "",
            "-18",
            "1.8",
        ],
    ),
    # These are phrases.
    (
        "yes",
        [r"\boxed{\text{Yes}}", "<answer>yes</answer>", "Yes."],
        [r"\boxed{no}", r"\boxed{yes or no}", r"\boxed{sey}"],
    ),
    ("Monday", [r"\boxed{Monday}", "The answer is Monday."], [r"\boxed{Dynamo}"]),
    ("no solution", [r"\boxed{\text{No solution}}"], ["0"]),
    ("Vitamin C", ["<answer>vitamin C</answer>"], ["C"]),
    # These are the other forms of a row's answer.
    ("#### 1,200", ["The answer is 1200"], []),
    (15, ["7 + 8 = 15"], ["7"]),
    (-3, ["It is -3"], ["3"]),
    (r"\frac{1}{2}", [r"\boxed{0.5}", "The answer is 1/2, or 0.5."], []),
    (r"Hence $\boxed{\sqrt{12}}$.", [r"\boxed{2\sqrt{3}}"], [r"\boxed{2}"]),
    ("The answer is 12.", ["12"], ["no idea"]),
    ("$18", ["18"], []),
    (1e-5, ["0.00001"], []),
    ("1\xa0002", ["1002"], []),
    ("\uff11\uff12", ["12"], []),
    (r"<think>\boxed{3}</think>So it is 4.", ["4"], ["3"]),
    (["4"], ["4"], ["5"]),
    ([1, 200], ["200, 1"], ["1", "1200"]),
    ("x^2 + 2xy + y^2", [r"\boxed{(x+y)^2}", "We get $(x+y)^2$."], ["2"]),
    ("y = 2x + 1", [r"\boxed{y = 1 + 2x}", "The line is y = 2x + 1."], ["1"]),
    (
        r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}",
        [r"\boxed{\begin{pmatrix}1\\2\end{pmatrix}}"],
        [r"\boxed{\begin{pmatrix}2\\1\end{pmatrix}}"],
    ),
]


@pytest.mark.parametrize(
    ("solution", "completion", "expected"),
    [(solution, text, 1) for solution, right, _ in CASES for text in right]
    + [(solution, text, 0) for solution, _, wrong in CASES for text in wrong],
)
def test_score(solution, completion, expected):
    assert score(completion, solution) == expected


@pytest.mark.parametrize(
    ("solution", "completion", "expected"),
    [
        ("3\\sqrt{2} cm", "So \\boxed{3\\sqrt{2}}.", 1),
        ("3\\sqrt{2} cm", "So \\boxed{3}.", 0),
        ("\\frac{5}{4} cups", "\\boxed{1.25}", 1),
        ("2\\pi square units", "\\boxed{2}", 0),
        ("14 and 35", "\\boxed{35}", 0),
        ("14 and 35", "\\boxed{14, 35}", 1),
        ("x = 2 or x = 7", "\\boxed{7}", 0),
        ("2e-7", "\\boxed{4 \\times 10^{-7}}", 0),
        ("2e-7", "\\boxed{2 \\times 10^{-7}}", 1),
        ("C", "The answer is C.", 1),
        ("C", "Answer: (C)", 1),
        ("(A)", "\\boxed{A}", 1),
        ("E", "\\boxed{\\text{E}}", 1),
        ("C", "\\boxed{B}", 0),
        ("8", "<answer>8</answer>", 1),
        ("8", "Maybe 8? No. <answer>9</answer>", 0),
    ],
)
def test_reported_case(solution, completion, expected):
    assert score(completion, solution) == expected


@pytest.mark.parametrize("solution", [solution for solution, _, _ in CASES])
def test_an_answer_scores_itself(solution):
    assert scores_itself(solution)


@pytest.mark.parametrize("solution", [None, "", " ", [], [None], {}, float("nan"), "???", r"\frac{", "####"])
def test_an_unreadable_answer_has_no_score(solution):
    assert score("4", solution) is None
    assert not scores_itself(solution)


def test_plain_numbers_do_not_need_math_verify():
    code = (
        "import sys; from grpo.env.rewards.math_answers import scores_itself;"
        "assert all(map(scores_itself, [3, -2.5, '1,200', 'So 18. #### 18']));"
        "assert 'math_verify' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "piece", ["9", "a", " ", "$", "(", "1,", "a ", "A ", "\\[", "\\boxed{", "\\text{", "answer ", "####"]
)
@pytest.mark.timeout(30)
def test_a_completion_of_a_million_characters_is_scored(piece):
    """A pattern that backtracks over the whole text would not finish at this length."""
    assert score(piece * (1_000_000 // len(piece)), 4) == 0
    assert score(piece * (1_000_000 // len(piece)), "B") == 0
