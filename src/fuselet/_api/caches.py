from fuselet._core.caches import identical as identical
from fuselet._core.caches import static_key as static_key
