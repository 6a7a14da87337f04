"""Read what a report's page holds for its scripts."""

import json
import re


def explorer_data(html):
    return json.loads(re.search(r'id="explorer-data">(.*?)</script>', html)[1])
