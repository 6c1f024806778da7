-- What was reserved for each attempt, and what it used. Attempts from format 1 have none of this:
-- they were reserved in full, and the peak of memory in their logs includes the page cache.
ALTER TABLE attempts ADD COLUMN reserved_millicores INTEGER; -- null if all of its request was
ALTER TABLE attempts ADD COLUMN reserved_memory INTEGER;
ALTER TABLE attempts ADD COLUMN peak_memory INTEGER;
ALTER TABLE attempts ADD COLUMN cpu_time INTEGER;
ALTER TABLE attempts ADD COLUMN bytes_read INTEGER;
ALTER TABLE attempts ADD COLUMN bytes_written INTEGER;
ALTER TABLE attempts ADD COLUMN held_for INTEGER NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD COLUMN preemption TEXT; -- why it was ended so that its task could start again
CREATE INDEX preempted_attempts ON attempts (preemption) WHERE preemption IS NOT NULL;
