"""Which model, experiment and member a file holds: from its attributes, then from its name."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

MEMBER = r"r\d+i\d+p\d+(?:f\d+)?"
SCENARIO = (
    r"(?:esm-)?(?:ssp\d-?\d\.?\d(?:-over|-covid)?(?:-bgc)?|rcp\d[.p]?\d|sres[ab]\w\w?"
    r"|scen7-[a-z]{1,4}(?:-ext)?)"
)
BRAND = r"(t[a-z]+)-[a-z\d]+-[a-z\d]+-[a-z\d]+"  # CMIP7's, over time, height, space and area type
HISTORY = r"(?:esm-?)?hist(?:orical)?(?!-(?:nat|ghg|aer))|20c3m"
IDEALISED = r"picontrol|1pctco2|abrupt-?[\dp]+xco2|amip|hist(?:orical|-)(?:nat|ghg|aer)"
# The attributes, or labels along a member dimension, that name each part of a model.
MODEL_KEYS = ("source_id", "model_id", "rcm_name", "rcm_model", "rcm", "model", "model_name", "esm")
DRIVING_KEYS = ("driving_model_id", "driving_source_id", "driving_model", "gcm_model", "gcm")
EXPERIMENT_KEYS = (
    *("experiment_id", "driving_experiment_id", "driving_experiment_name", "climate_scenario"),
    *("scenario", "Model scenario", "experiment"),
)
MEMBER_KEYS = (
    *("variant_label", "member_id", "driving_variant_label", "driving_model_ensemble_member"),
    *("ensemble_member", "ensemble"),
)
CMIP5_INDICES = ("realization", "initialization_method", "physics_version")
CORDEX_NAME = (
    rf"[^_]+_[A-Z]{{3}}-\d\di?_(?P<driving>[^_]+)_[^_]+_{MEMBER}"
    r"_(?:[^_]+_(?=[^_]+_v\d+-r\d))?(?P<regional>[^_]+)_"  # CORDEX-CMIP6 puts the institute first
)


class Identity(NamedTuple):
    """The run that a field belongs to. What its file does not say is empty."""

    esm: str = ""
    experiment: str = ""
    member: str = ""


class Pedigree(NamedTuple):
    """What else a file says of the model, and of the run that its own continues."""

    driving_model: str = ""  # the global model around a regional one
    impact_model: str = ""  # the crop or river model that the climate drove
    version: str = ""  # of a regional model
    physics: str = ""  # the p of r1i1p1f1
    parent_experiment: str = ""
    parent_member: str = ""


def is_history(experiment: str) -> bool:
    return bool(re.fullmatch(HISTORY, experiment, re.I))


def is_scenario(experiment: str) -> bool:
    return bool(re.match(SCENARIO, experiment, re.I))


def idealised_in(name: str) -> str:
    """Return the idealised experiment that a name speaks of, in lower case, or ''."""
    found = re.search(IDEALISED, name.lower())
    return found[0] if found else ""


def bare_name(name: str) -> str:
    """Drop the case and punctuation, in which the spellings of one model differ."""
    return re.sub(r"[\W_]", "", name.lower())


def tidy_experiment(experiment: str) -> str:
    """Give 'RCP8.5', 'rcp8p5' and 'SSP5-8.5' their CMIP spellings."""
    if re.fullmatch(SCENARIO, experiment, re.I):
        return re.sub(r"(?<=\d)[-.p](?=\d)", "", experiment.lower())
    return "historical" if experiment.lower() in ("hist", "historical") else experiment


def _word(pattern: str, name: str) -> str:
    found = re.search(rf"(?<![a-z\d])(?:{pattern})(?![a-z\d])", name, re.I)
    return found[0] if found else ""


def _from_cmip_name(name: str) -> Identity | None:
    """Read VARIABLE_TABLE_MODEL_EXPERIMENT_MEMBER, which is how CMIP and CORDEX names begin.

    In place of the table, CMIP7 has BRAND_FREQUENCY_REGION_GRID.
    """
    name = re.sub(rf"^([^_]+)_{BRAND}_[^_]+_[^_]+_", r"\1_", name)
    found = re.match(rf"[^_]+_[^_]+_([^_]+)_([^_]+)_({MEMBER})(?![a-z\d])", name)
    if not found:
        return None
    model, experiment, member = found.groups()
    if not is_scenario(experiment):
        experiment = _word(SCENARIO, name) or experiment  # joined files have 'historical+ssp585'
    if cordex := re.match(CORDEX_NAME, name):
        model = cordex["regional"]
    return Identity("" if is_history(model) else model, tidy_experiment(experiment), member)


def temporal_label(variable: str, name: str, attrs: Mapping[str, Any]) -> str:
    """Return the start of a CMIP7 variable's brand, such as "tavg" or "tmaxavg", or ''."""
    stated = f"{attrs.get('variable_id', variable)}_{attrs.get('branding_suffix', '')}"
    for text in (str(attrs.get("branded_variable", "")), stated, name):
        if found := re.match(rf"{re.escape(variable)}_{BRAND}", text):
            return found[1]
    return ""


def _isimip_model(name: str, experiment: str) -> str:
    """Find the climate model in the name of an ISIMIP3 or an ISIMIP2 file."""
    model = r"([a-z][^_]*-[a-z\d][^_]*[a-z][^_]*|miroc\d|canesm\d)"
    for start in (rf"{model}_{MEMBER}_[^_]+_", rf"[^_]+_(?:[^_]+_)?{model}_(?:ewembi_)?"):
        if found := re.match(rf"{start}{re.escape(experiment)}_", name, re.I):
            return found[1]
    return ""


def from_name(name: str) -> Identity:
    """Read a file's name."""
    if cmip := _from_cmip_name(name):
        return cmip
    experiment = _word(SCENARIO, name) or _word(IDEALISED, name) or _word(HISTORY, name)
    esm = _isimip_model(name, experiment) if experiment else ""
    return Identity(esm, tidy_experiment(experiment), _word(MEMBER, name).lower())


def _stated(attrs: Mapping[str, Any], *keys: str) -> str:
    """Return the first of these attributes that is a label, and not a sentence or 'N/A'."""
    words = (str(attrs.get(key, "")).strip() for key in keys)
    return next((word for word in words if re.fullmatch(r"[\w.+-]{1,40}", word)), "")


def from_attributes(attrs: Mapping[str, Any]) -> Identity:
    member = _stated(attrs, *MEMBER_KEYS)
    indices = [_stated(attrs, key) for key in CMIP5_INDICES]
    if not member and all(indices):
        member = "r{}i{}p{}".format(*indices)
    experiment = tidy_experiment(_stated(attrs, *EXPERIMENT_KEYS))
    return Identity(_stated(attrs, *MODEL_KEYS), experiment, member)


def identify(name: str, attrs: Mapping[str, Any]) -> Identity:
    """Take what the attributes state, and the rest from the file's name."""
    stated = from_attributes(attrs)
    named = from_name(name)
    if is_history(stated.experiment) and is_scenario(named.experiment):
        stated = stated._replace(experiment="")  # joined files keep the first one's attributes
    return Identity(
        stated.esm or named.esm or _stated(attrs, *DRIVING_KEYS),
        stated.experiment or named.experiment,
        stated.member or named.member,
    )


def pedigree(name: str, attrs: Mapping[str, Any], identity: Identity) -> Pedigree:
    """Read the rest, for a field that has this identity in the end."""
    cordex = re.match(CORDEX_NAME, name)
    driving = _stated(attrs, *DRIVING_KEYS) or (cordex["driving"] if cordex else "")
    physics = re.search(r"r\d+i\d+p(\d+)", identity.member)
    parent = Identity(
        experiment=tidy_experiment(_stated(attrs, "parent_experiment_id")),
        member=_word(MEMBER, _stated(attrs, "parent_variant_label", "parent_experiment_rip")),
    )
    # A file that was put together from several keeps the attributes of just one of them.
    stated = from_attributes(attrs)
    if stated.experiment not in ("", identity.experiment):
        parent = Identity()
    elif stated.member not in ("", identity.member):
        parent = parent._replace(member="")
    return Pedigree(
        driving_model="" if driving == identity.esm else driving,
        impact_model=_stated(attrs, "impact_model"),
        version=_stated(attrs, "rcm_version_id", "version_realization"),
        physics=physics[1] if physics else _stated(attrs, "physics_index", "physics_version"),
        parent_experiment=parent.experiment,
        parent_member=parent.member,
    )


def model_in_label(label: str) -> str:
    """Return the model in a member's label, such as that of 'MPI-M_MPI-ESM-LR_r1i1p1'."""
    if not _word(MEMBER, label):
        return ""
    others = rf"{MEMBER}|{SCENARIO}[a-z-]*|{HISTORY}|{IDEALISED}|s\d{{4}}"
    rest = re.sub(rf"(?<![a-z\d])(?:{others})(?![a-z\d])", "", label, flags=re.I).strip("_-.+ ")
    looks_like_one = re.search(r"[A-Z]{2}|[a-z]-[a-z].*\d|miroc|esm", rest)
    return rest if looks_like_one else ""
