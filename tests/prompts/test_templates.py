import pytest

from p5_jax.errors import P5Error
from p5_jax.prompts.templates import CONSTANTS, load_templates

LETTERS = {
    **{
        "U": "user",
        "N": "name",
        "I": "item",
        "i": "item_number",
        "T": "title",
        "R": "rating",
        "F": "feature",
    },
    **{"S": "summary", "V": "review", "H": "history", "C": "candidates", "M": "details", "G": "noisy_rating"},
    **{"E": "explanation", "L": "liked", "Y": "is_item", "y": "is_rating"},
}
# Inputs>targets of each prompt in the paper, in order; * is held out.
PAPER = {
    "1": "UI>G UT>G UIR>y UI>L UIT>G NI>G NT>G NRT>y NT>L NT>G*",
    "2": "UH>i UH>i UH>i NH>i NH>i NH>i UHC>i NHC>i UHC>i NHC>i UHi>Y NHi>Y NH>i*",
    "3": "UT>E SUI>E URT>E NT>E SNT>E NRI>E FUI>GE NI>GE FUT>E FNT>E FRUI>E FRNI>E*",
    "4": "UV>S UV>R NV>S NV>R*",
    "5": "UI>Y IN>Y NT>Y UT>Y NC>i NC>i UC>i UC>i*",
    "Z": "UM>L* MN>R* UM>R* NM>L* NM>E* FURM>E* TN>E*",
}


def test_shipped_prompts_have_the_papers_fields_and_targets():
    templates = load_templates(["p5.tsv"])
    expected = {
        f"{family}-{n}": spec for family, specs in PAPER.items() for n, spec in enumerate(specs.split(), 1)
    }
    assert list(templates) == list(expected) and len(templates) == 47 + 7
    for prompt, spec in expected.items():
        inputs, targets = ([LETTERS[letter] for letter in side] for side in spec.rstrip("*").split(">"))
        template = templates[prompt]
        assert template.input_fields - set(CONSTANTS) == set(inputs), prompt
        assert (template.target_fields, template.held_out) == (targets, spec.endswith("*")), prompt
    assert len({template.input for template in templates.values()}) == len(templates)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x\tmine\tAbout {titel}\t{rating}", "line 3: Unknown field 'titel'. Did you mean title"),
        ("x\tmine\tAbout {title\t{rating}", "line 3: expected '}'"),
        ("x\tmine\tAbout {title}", "line 3: a row needs"),
        ("x\tmine\tAbout {title}\t{rating}\tperhaps", "line 3: held_out is 'perhaps'"),
        ("2-3\tmine\tAbout {title}\t{rating}", "line 3: p5.tsv, line 15 has prompt 2-3 too"),
    ],
)
def test_a_bad_row_is_refused_with_its_file_and_line(tmp_path, row, message):
    path = tmp_path / "mine.tsv"
    path.write_text(f"id\tfamily\tinput\ttarget\theld_out\n\n{row}\n")
    with pytest.raises(P5Error, match=f"mine.tsv, {message}"):
        load_templates(["p5.tsv", str(path)])


def test_a_spreadsheets_habits_change_nothing(tmp_path):
    clean, saved = tmp_path / "clean.tsv", tmp_path / "saved.tsv"
    clean.write_text('id\tfamily\tinput\ttarget\theld_out\nx\tmine\tSay "hi" , {name}\t{rating}\tyes\n')
    text = "My prompts\r\n ID \tFamily\tINPUT\tTarget\tHeld out\r\n\t\t\r\n"
    text += 'x\tmine\t"Say ""hi"" , {name}"\t{rating}\tTRUE\r\n'
    saved.write_bytes(text.encode("utf-8-sig"))
    assert load_templates([str(saved)]) == load_templates([str(clean)])
    saved.write_text(text.replace("\t", ";"))
    assert load_templates([str(saved)]) == load_templates([str(clean)])
    saved.write_text(text.replace("Held out", "heldout"))
    with pytest.raises(P5Error, match="Did you mean held_out"):
        load_templates([str(saved)])
