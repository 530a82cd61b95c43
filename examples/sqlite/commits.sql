PRAGMA synchronous = OFF;
DROP TABLE IF EXISTS squares;
CREATE TABLE squares (n INTEGER PRIMARY KEY, square INTEGER);

-- Write one INSERT for each row, then run them, so that each is a transaction of its own.
.once example.sql
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 3000)
SELECT printf('INSERT INTO squares VALUES (%d, %d);', n, n * n) FROM numbers;
.read example.sql

SELECT count(*), sum(square) FROM squares;
PRAGMA integrity_check;
