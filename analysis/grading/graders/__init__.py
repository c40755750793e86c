"""The graders. Each file holds all of one, and is named as in a spec's `grade.by`.

To add `by: name`, write a `Grader` called `NameGrader` in `name.py`, and add the name and any options to `GradeSpec`.
"""
