PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS ledger (amount INTEGER, note TEXT);
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2000)
INSERT INTO ledger SELECT n, 'confidential' FROM numbers;
SELECT count(*), sum(amount) FROM ledger;
PRAGMA integrity_check;
