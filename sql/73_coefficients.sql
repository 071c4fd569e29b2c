-- The fitted coefficients of each model, as of its latest forecast run.

-- A model has one row. A refresh rewrites only mean and sd, so the long arrays of labels stay where they are.
CREATE TABLE IF NOT EXISTS tsindex._coefficients (
    model uuid PRIMARY KEY,
    labels_checksum text NOT NULL,
    series text[] NOT NULL,
    terms text[] NOT NULL,
    sources text[] NOT NULL,
    mean float8[] NOT NULL,
    sd float8[] NOT NULL
);
ALTER TABLE tsindex._coefficients ALTER mean SET STORAGE EXTERNAL, ALTER sd SET STORAGE EXTERNAL;
COMMENT ON TABLE tsindex._coefficients IS
    'The coefficients of each model, as parallel arrays. The mean is NaN for one that has not been fitted.';

CREATE OR REPLACE VIEW tsindex.coefficients WITH (security_barrier) AS
SELECT m.name AS model, one.series, one.term, one.source, one.mean, nullif(one.sd, 'NaN') AS sd
FROM tsindex._readable_models m JOIN tsindex._coefficients c ON c.model = m.id,
     unnest(c.series, c.terms, c.sources, c.mean, c.sd) one(series, term, source, mean, sd)
-- The second view also leaves out a model whose coefficients are still those of a former target.
WHERE one.mean <> 'NaN' AND EXISTS (SELECT FROM tsindex._visible_models v WHERE v.id = m.id);
COMMENT ON VIEW tsindex.coefficients IS
    'The posterior mean and standard deviation of each coefficient of each series'' one-step model, in the units of '
    'the data. source names the series or column that the term is about.';
