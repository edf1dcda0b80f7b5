"""What an English column name suggests. A name is one sign, and never decides alone."""

import re
from collections.abc import Hashable

# Patterns for a column name as it is
SAVED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|(?i:row[._ ]?names?)")
INDEX = re.compile(r"(?i)unnamed: ?\d+(\.\d+)*|\.\.\.1|level_0|")

# Patterns for the lower-case words of a column name
_SUBJECT_NOUN = (
    "participant|subject|subj|patient|respondent|person|individual|volunteer|student|pupil|child|customer"
    "|client|user|employee|donor|animal|rat|mouse|chick|dog|cow|pig|fish|rabbit|household|family|litter"
    "|firm|company|contestant|player"
)
# Under these names, text is a category, but many whole numbers can only be codes.
_CLUSTER_NOUN = (
    "school|classroom|cluster|district|county|municipality|village|state|country|site|hospital|clinic|herd"
)
_RECORD_NOUN = "case|record|obs|observation|sample|specimen|serial|entry"
_ABBREVIATION = "pat|resp|cust|emp|fam|hh|sch|dist|geo"
_SUFFIX = "id|no|nr|num|number|code|#"
ROW_NUMBER = re.compile(rf"(row ?)?(idx|index)|(row|seq|sequence)( ?({_SUFFIX}))?|#|no|nr")
SUBJECT = re.compile(rf"({_SUBJECT_NOUN})( ?({_SUFFIX}))?|[pus]?id( ?({_SUFFIX}))?|seqn|u?subjid|mrn")
KEY = re.compile(
    rf"(.* )?([pus]?id|uuid|identifier)( ?({_SUFFIX}))?|id .*|({_RECORD_NOUN}|{_ABBREVIATION}) ?({_SUFFIX})"
)
CLUSTER = re.compile(rf"({_CLUSTER_NOUN})( ?({_SUFFIX}))?")
RECORD = re.compile(rf"{_RECORD_NOUN}|(.* )?key")
CONTACT = re.compile(r"user ?name|(.* )?(e ?mail( address)?|((tele)?phone|passport)( (no|number))?|ssn)")
FULL_NAME = re.compile(rf"((full|{_SUBJECT_NOUN}) ?)?name")
PARTIAL_NAME = re.compile(r"(.* )?(first|last|given|middle|sur|fore) ?name|name ?\d")
QUANTITY = re.compile(r"\b(year|yr|age|dose|rank|ranking|time|day|week|month|hour|[mck]m|[mk]g|ml)s?\b")
TIME = re.compile(r"\b(year|yr|quarter|month|week|day|hour|date|time|period|wave|visit|occasion)s?\b")
TREATMENT = re.compile(r"\b(treatment|treat|trt|arm|condition|drug|variety)s?\b")
KEY_SUFFIX = re.compile(r"(id|code)$")


def split_name(name: Hashable) -> str:
    """Return "patient id" for `patientID`, `Patient.Id` and `patient_id`."""
    return " ".join(re.findall(r"[^\W_]+|#", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)))).lower()
