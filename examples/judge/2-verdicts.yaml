# The job `answers` again, with the judge's verdicts as a metric. It runs no trial.
name: answers
like: 1-answers.yaml#answers
metrics:
  fluency:
    labels:
      # A judge's item holds the key of the trial that it judged.
      query: >
        SELECT fields->>'item' AS item, fields->>'condition' AS condition,
            sum(IF(candidate = 'fluent', logprob, -logprob)) AS fluency
        FROM scores JOIN items USING (job, model, item) WHERE job = 'judge' GROUP BY ALL
contrasts:
  fluency_lost: {of: ablated - clean, metric: fluency}
