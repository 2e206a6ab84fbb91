from training.tasks.base import Task
from training.tasks.cells import CellTask, MalariaTask, SuspectTask
from training.tasks.cutouts import CutoutTask
from training.tasks.detector import DetectorTask
from training.tasks.field_classifier import FieldClassifierTask
from training.tasks.kinetoplastids import KinetoplastidTask
from training.tasks.survey import SurveyTask

TASKS: dict[str, type[Task]] = {
    task.name: task
    for task in (
        SurveyTask,
        FieldClassifierTask,
        DetectorTask,
        CellTask,
        SuspectTask,
        MalariaTask,
        KinetoplastidTask,
        CutoutTask,
    )
}


def select_tasks(name: str) -> list[str]:
    """`all` omits the optional second screening stage."""
    return [each for each in TASKS if each != SuspectTask.name] if name == "all" else [name]
