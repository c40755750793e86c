# The job `answers` again, with the judge's verdicts as a metric. It runs no trial.
# A job has the contrasts of the spec that it was last submitted with, so submit this one last.
name: answers
like: 1-answers.yaml#answers
metrics:
  fluency:
    labels:
      # A judge's item holds the key of the trial that it judged. The fingerprint ties the verdict to that very run.
      query: >
        SELECT fields->>'item' AS item, fields->>'condition' AS condition, fields->>'seed' AS seed,
            fields->>'fingerprint' AS fingerprint, sum(IF(candidate = 'fluent', logprob, -logprob)) AS fluency
        FROM scores JOIN items USING (job, model, item) WHERE job = 'judge' GROUP BY ALL
contrasts:
  fluency_lost: {of: ablated - control, metric: fluency}
