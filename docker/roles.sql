-- A database and its two roles. Run it once, as a superuser, with psql 15 or later and with
-- TUNER_PASSWORD and READER_PASSWORD in the environment.
\set ON_ERROR_STOP on
\getenv tuner_password TUNER_PASSWORD
\getenv reader_password READER_PASSWORD

CREATE ROLE tuner LOGIN PASSWORD :'tuner_password';
CREATE ROLE reader LOGIN PASSWORD :'reader_password';
CREATE DATABASE tunesmith OWNER tuner;
REVOKE ALL ON DATABASE tunesmith FROM PUBLIC;
GRANT CONNECT ON DATABASE tunesmith TO reader;

-- The first job makes the tables, and an upgrade may add some.
\connect tunesmith
ALTER DEFAULT PRIVILEGES FOR ROLE tuner GRANT SELECT ON TABLES TO reader;
