"""Small files in the shape of each benchmark's downloads. The content is made up."""

import base64
import csv
import io
import json
from dataclasses import dataclass, field

import openpyxl
import pyarrow
import pyarrow.parquet
from PIL import Image


def png(colour):
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(buffer, "PNG")
    return buffer.getvalue()


def encoded(content):
    return base64.b64encode(content).decode()


PNG = png("red")
BASE64 = encoded(PNG)
STRUCT = {"bytes": PNG, "path": None}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
    elif path.suffix in (".tsv", ".csv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            delimiter = "\t" if path.suffix == ".tsv" else ","
            writer = csv.DictWriter(file, content[0], delimiter=delimiter, lineterminator="\n")
            writer.writeheader()
            writer.writerows(content)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for cells in (content[0], *(record.values() for record in content)):
            book.active.append([str(cell) if isinstance(cell, list) else cell for cell in cells])
        book.save(path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in content))
    else:
        path.write_text(json.dumps(content, indent=1))
    return path


def kit(**cells):
    return {"index": 7, "question": "Which?", "image": BASE64, **cells}


@dataclass
class Sample:
    benchmark: str
    name: str
    content: object
    right: str  # a prediction that scores 1
    fields: dict = field(default_factory=dict)
    posed: str = "Which?"  # how the prompt starts
    image: str | None = None  # where the download keeps an image that is not embedded


_TURNS = {"question_type": "Conversational", "year_flags": ["NO", "YES"], "answers": ["2015"]}
_CONVERSATION = "Sales fell.\nEarlier question: How many?\nIts answer: 30\nWhen?\n"
_DOTTED = "Which?\nA. red\nB. blue\nGive the letter"
_BRACKETED = "Which?\n(A) red\n(B) blue\nGive the letter"
_LABELLED = ["(A) red ", " (B) blue"]
_MME = {"task": "Perception", "subtask": "Monitoring", "category": "color"}
_MME_COLUMNS = {"answer": "B", "category": "Perception/Monitoring", "l2-category": "color"}
_FORMULA = "Handwritten Mathematical Expression Recognition"
_MATH = {"task": "figure question answering", "skills": ["arithmetic reasoning", "logical reasoning"]}
_MATH_PROBLEM = {
    "question": "Which?", "image": "images/5.jpg", "choices": None, "unit": "g", "precision": 1.0,
    "answer": "1.2", "question_type": "free_form", "answer_type": "float",
    "metadata": {**_MATH, "context": "bar chart"},
}  # fmt: skip
_SCIENCE = {
    "question": "Which?", "choices": ["red", "blue"], "answer": 1, "hint": "Look up.",
    "subject": "natural science", "lecture": "SECRET", "solution": "SECRET",
}  # fmt: skip
_VSTAR = {
    "question_id": "0", "text": "Which?\n(A) red\n(B) blue\nReply with a letter.",
    "category": "relative_position", "label": "B",
}  # fmt: skip

# fmt: off
SAMPLES = [
    Sample("infographicvqa", "validation-00000-of-00004.parquet",
           [{"questionId": "98", "question": "Which?", "answers": ["3", "three"], "answer_type": ["span"],
             "image": STRUCT, "image_url": "", "operation/reasoning": ["counting"], "data_split": "val"}],
           "Three", {"id": "98", "operation": ["counting"]}),
    Sample("infographicvqa", "val_v1.0_withQT.json",
           {"dataset_name": "infographicVQA", "data": [
               {"questionId": 98, "question": "Which?", "image_local_name": "1.jpeg", "answers": ["3"]}]},
           "3", {"id": "98"}, image="infographicsvqa_images/1.jpeg"),
    Sample("infographicvqa", "InfoVQA_VAL.tsv", [kit(answer=["3", "it's three"])], "It's three"),
    Sample("chartqa", "test-00000-of-00001.parquet",
           [{"type": "human_test", "question": "Which?", "answer": "100", "image": STRUCT}],
           "104", {"type": "human"}),
    Sample("chartqa", "test.parquet",
           [{"image": STRUCT, "query": "Which?", "label": ["100"], "human_or_machine": 1}],
           "104", {"type": "augmented"}),
    Sample("chartqa", "test_human.json", [{"imgname": "1.png", "query": "Which?", "label": "[Chad, Mali]"}],
           "[chad, mali]", {"type": "human"}, image="png/1.png"),
    Sample("chartqa", "ChartQA_TEST.tsv", [kit(answer="[2014, 2016]")], "[2014, 2016]"),
    Sample("chartqapro", "test.parquet",
           [{"Question": ["How many?", "When?"], "Answer": ["30", "2015"], "Question Type": "Conversational",
             "Year": ["NO", "YES"], "Paragraph": "Sales fell.", "image": PNG}],
           "2015", _TURNS, _CONVERSATION),
    Sample("chartqapro", "renamed.tsv",
           [kit(question=["How many?", "When?"], answer=["30", "2015"], question_type="Conversational",
                year=["NO", "YES"], paragraph="Sales fell.")],
           "2015", _TURNS, _CONVERSATION),
    Sample("chartmuseum", "data/dev.parquet",
           [{"image": "images/1.png", "question": "Which?", "answer": "25%", "reasoning_type": "visual",
             "source": "", "hash": "f00"}],
           "1/4", {"reasoning_type": "visual"}, image="images/1.png"),
    Sample("chartmuseum", "ChartMuseum_dev.tsv", [kit(answer="Chad", category="text")],
           "chad.", {"reasoning_type": "text"}),
    Sample("hrbench", "hr_bench_4k.parquet",
           [kit(A="red", B="blue", answer="B", category="single", cycle_category="1")],
           "B", {"category": "single"}, _DOTTED),
    Sample("hrbench", "8k.tsv", [kit(A="None", B="007", C="nan", answer="B", cycle_category="1")],
           "007", {"options": ["None", "007"]}),
    Sample("tallyqa", "test.json",
           [{"question_id": 3, "image": "VG_100K_2/1.jpg", "image_id": 1, "question": "Which?", "answer": 0,
             "issimple": False, "data_source": "amt"}],
           "zero", {"difficulty": "complex"}, image="VG_100K_2/1.jpg"),
    Sample("tallyqa", "test-00000-of-00019.parquet",
           [{"image": STRUCT, "qa": [{"question": "Which?", "answer": "4", "is_simple": True}]}],
           "4 dogs", {"difficulty": "simple"}),
    Sample("tallyqa", "tallyqa_data.tsv", [kit(answer="4.0")], "four", {"answers": ["4"]}),
    Sample("mathvista", "testmini-00000-of-00001.parquet",
           [{**_MATH_PROBLEM, "pid": "5", "decoded_image": STRUCT, "query": "Hint: round.\nWhich?"}],
           "1.24", {"id": "5", **_MATH}, "Hint: round.\nWhich?"),
    Sample("mathvista", "testmini.json", {"5": _MATH_PROBLEM}, "1.24", {"id": "5", "precision": 1},
           "Which?\nGive a number rounded to 1 decimal places. The unit is g.", image="images/5.jpg"),
    Sample("mathvista", "MathVista_MINI.tsv",
           [kit(choices=["red", "blue"], answer="blue", answer_option="B", question_type="multi_choice",
                answer_type="text", **_MATH)],
           "B", _MATH, _BRACKETED),
    Sample("vstar", "test_questions.jsonl", [{**_VSTAR, "image": "relative_position/1.jpg"}],
           "B", {"category": "relative_position"}, _BRACKETED, image="relative_position/1.jpg"),
    Sample("vstar", "test.parquet", [{**_VSTAR, "image": STRUCT}], "blue", posed=_BRACKETED),
    Sample("vstar", "VStarBench.tsv", [kit(A="red", B="blue", C="", D="", answer="B")],
           "B", posed=_BRACKETED),
    Sample("visualprobe", "snapshot/val.json",
           [{"doc_id": "e1", "images": ["VisualProbe_Easy/data/1.jpg"], "problem": "<image>\nWhich?",
             "solution": "the blue one", "data_source": "visual_probe_easy"}],
           "Blue one.", {"level": "easy"}, image="snapshot/data/1.jpg"),
    Sample("mme-realworld", "MME_RealWorld.json",
           [{"Question_id": "p/1", "Image": "monitoring/1.png", "Text": "Which?", "Ground truth": "B",
             "Answer choices": ["\uff08A\uff09red", "\uff08B\uff09blue"], "Task": "Perception",
             "Subtask": "Monitoring", "Category": "color"}],
           "B", _MME, _BRACKETED, image="monitoring/1.png"),
    Sample("mme-realworld", "train-00000-of-00004.parquet",
           [{"index": 1, "bytes": BASE64, "question": "Which?", "multi-choice options": _LABELLED,
             **_MME_COLUMNS}],
           "B", _MME, _BRACKETED),
    Sample("mme-realworld", "lite.tsv", [kit(**{"multi-choice options": _LABELLED}, **_MME_COLUMNS)],
           "B", _MME, _BRACKETED),
    Sample("scienceqa", "test.parquet", [{**_SCIENCE, "image": STRUCT}], "B", posed=f"Look up.\n{_DOTTED}"),
    Sample("scienceqa", "problems.json", {"5": {**_SCIENCE, "image": "image.png", "split": "test"}},
           "B", posed=f"Look up.\n{_DOTTED}", image="images/test/5/image.png"),
    Sample("scienceqa", "ScienceQA_VAL.tsv", [kit(hint="", A="red", B="", C="blue", answer="C")],
           "B", posed=_DOTTED),
    Sample("ocrbench", "test.parquet",
           [{"dataset": "IIIT5K", "question": "Which?", "question_type": "Regular Text Recognition",
             "answer": ["CENTRE"], "image": STRUCT}],
           "It says centre."),
    Sample("ocrbench", "OCRBench.json",
           [{"dataset_name": "HME100k", "id": 0, "image_path": "HME100k/1.jpg", "question": "Which?",
             "answers": "x ^ { 2 }", "type": _FORMULA}],
           "x^{2}", {"question_type": _FORMULA}, image="OCRBench_Images/HME100k/1.jpg"),
    Sample("ocrbench", "OCRBench_local.tsv",
           [{"index": 1, "question": "Which?", "answer": ["x ^ 2"], "category": _FORMULA,
             "image_path": "1.jpg"}],
           "x^2", image="images/OCRBench/1.jpg"),
    Sample("cvbench", "test_2d.parquet",
           [{"idx": 0, "type": "2D", "task": "Count", "source": "COCO", "image": STRUCT, "question": "Which?",
             "choices": ["red", "blue"], "prompt": "Which?\n(A) red\n(B) blue", "answer": "(B)"}],
           "B", {"source": "COCO", "task": "Count"}, _BRACKETED),
    Sample("cvbench", "CV-Bench-3D.tsv", [kit(A="red", B="blue", answer="B", source="Omni3D")],
           "B", {"source": "Omni3D"}, _BRACKETED),
]
# fmt: on
