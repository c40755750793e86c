import hashlib

from studies import changed, study

from jsvc.jobs.planning import Plan
from jsvc.jobs.resources.known_models import KnownModels
from jsvc.schemas.loading.spec_files import read_specs
from jsvc.schemas.runtime.records import ModelRecord
from jsvc.schemas.spec.model_spec import ModelSpec
from jsvc.storage.store import Store


def test_a_files_jobs_read_and_hash_their_model_once(tmp_path, model_folder, monkeypatch):
    spec, hashed, file_digest = study(tmp_path, model_folder("llama")), [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, name: hashed.append(file.name) or file_digest(file, name))
    specs = read_specs([spec, changed(spec, {"name": "b", "model.label": "other"})])
    first, second = (job.model_runs[0].checkpoint for job in Plan(specs, Store(tmp_path / "results"), False).settled)
    assert (first.spec.label, second.spec.label) == ("tiny/llama", "other") and first.tokenizer is second.tokenizer
    assert second.revision == first.revision and len(hashed) == len(set(hashed)) > 0


def test_a_job_that_has_run_keeps_its_own_precision(model_folder):
    spec, known = ModelSpec.model_validate({"id": str(model_folder("llama"))}), KnownModels()
    earlier = ModelRecord(model="m", provenance={"model_id": spec.id, "dtype": "bfloat16"})
    dtypes = [known.get(spec, record, gpu=False).dtype for record in (None, earlier, None)]
    assert dtypes == ["float32", "bfloat16", "float32"]
