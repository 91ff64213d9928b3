-- A role for lookups that also record their misses. Run it after roles.sql, once a job has made
-- the tables, with RECORDER_PASSWORD in the environment.
\set ON_ERROR_STOP on
\getenv recorder_password RECORDER_PASSWORD
\connect tunesmith

BEGIN;
CREATE ROLE recorder LOGIN PASSWORD :'recorder_password' IN ROLE reader;
GRANT INSERT, UPDATE ON misses TO recorder;
GRANT USAGE ON SEQUENCE misses_id_seq TO recorder;
GRANT INSERT ON targets TO recorder;  -- a miss may be the first on its device
COMMIT;
