"""Clean business tables train with default settings, and their columns get the expected kinds."""

import numpy as np
import pandas as pd
import pytest

ROW_COUNT = 1200
FIRST_NAMES = ["Ana", "Ben", "Chen", "Dara", "Emil", "Fay", "Gita", "Hugo", "Ines", "Jon", "Kira"]
LAST_NAMES = [start + end for start in ("Al", "Ber", "Cor", "Dun", "El", "Far", "Gar", "Hol")
              for end in ("ton", "man", "son", "ley", "by", "wood", "field", "er")]  # fmt: skip


class Sampler:
    """Draws columns of ROW_COUNT values."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def choose(self, values, probabilities=None):
        return self.rng.choice(values, ROW_COUNT, p=probabilities)

    def draw_integers(self, low, high):
        return self.rng.integers(low, high + 1, ROW_COUNT)

    def draw_normal(self, mean, deviation, decimals=1):
        return self.rng.normal(mean, deviation, ROW_COUNT).round(decimals)

    def draw_amounts(self, median):
        return self.rng.lognormal(np.log(median), 0.7, ROW_COUNT).round(2)

    def draw_times(self, start, day_count):
        seconds = np.sort(self.draw_integers(0, 86_400 * day_count))
        return pd.Timestamp(start) + pd.to_timedelta(seconds, "s")

    def draw_hex_codes(self, byte_count):
        return [self.rng.bytes(byte_count).hex() for _ in range(ROW_COUNT)]

    def draw_names(self):
        return self.choose(FIRST_NAMES) + " " + self.choose(LAST_NAMES)

    def draw_labels(self, effects, names):
        """Bin `effects` plus noise into `names`, of which the first is the most frequent."""
        latent = 1.5 * (effects - effects.mean()) / effects.std() + self.draw_normal(0, 1, 6)
        return pd.qcut(latent, [0, *np.linspace(0.6, 1, len(names))], labels=names)


def format_all(template, values):
    return [template.format(value) for value in values]


def make_orders(sampler):
    totals = sampler.draw_amounts(400)
    return {
        "order_id": 100_000 + sampler.draw_integers(1, 9).cumsum(),
        "customer_id": format_all("C{:05}", sampler.draw_integers(1, 500)),
        "order_date": sampler.draw_times("2024-01-01", 400).strftime("%m/%d/%Y"),
        "total": format_all("${:,.2f}", totals),
        "quantity": sampler.draw_integers(1, 6),
        "discount": sampler.choose(["0%", "5%", "10%", "25%"]),
        "ship_zip": sampler.choose(sampler.draw_integers(43_001, 45_999)[:60]),
        "coupon": sampler.choose(["", "SPRING10", "VIP"]),
        "label": sampler.draw_labels(totals, ["kept", "exchanged", "returned"]),
    }, "- - date number number number category category"


def make_churn(sampler):
    tenures, charges = sampler.draw_integers(0, 72), sampler.draw_amounts(60)
    return {
        "customerID": [f"{code[:4]}-{code[4:]}".upper() for code in sampler.draw_hex_codes(5)],
        "SeniorCitizen": sampler.draw_integers(0, 1),
        "Partner": sampler.choose(["Yes", "No"]),
        "tenure": tenures,
        "Streaming": sampler.choose(["Yes", "No", "No internet service"]),
        "Contract": sampler.choose(["Month-to-month", "One year", "Two year"]),
        "TotalCharges": np.where(tenures, format_all("{:.2f}", tenures * charges), " "),
        "area_code": sampler.choose([408, 415, 510]),
        "phone": format_all("555-{:04}", sampler.draw_integers(0, 9999)),
        "label": sampler.draw_labels(-tenures, ["No", "Yes"]),
    }, "- number flag number category category number category ?"


def make_tickets(sampler):
    subjects = {
        "billing": ["Invoice is wrong", "Refund request", "Charged twice"],
        "access": ["Cannot log in", "Password reset", "Account locked"],
        "bug": ["App crashes", "Export fails", "Blank page"],
    }
    queues = sampler.choose(list(subjects))
    topics = np.where(sampler.draw_integers(0, 4), queues, sampler.choose(list(subjects)))
    titles = np.array([sampler.rng.choice(subjects[topic]) for topic in topics])
    return {
        "Ticket #": np.arange(ROW_COUNT) + 48_210,
        "created_at": sampler.draw_times("2025-03-01", 90).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "requester": format_all("user{}@example.com", sampler.draw_integers(1, 700)),
        "subject": titles,
        "body": "Hello, " + titles + " since Monday.\nThanks, " + sampler.draw_names(),
        "priority": sampler.choose(["P1", "P2", "P3"]),
        "app_version": sampler.choose(["3.1", "3.2", "3.9", "3.10", "3.11"]),
        "agent_id": sampler.draw_integers(101, 112),
        "label": queues,
    }, "- date category category text category category category"


def make_sensors(sampler):
    vibrations = sampler.draw_normal(0.4, 0.1, 4)
    return {
        "timestamp": pd.date_range("2025-06-01", periods=ROW_COUNT // 6, freq="10min").repeat(6),
        "sensor_id": np.tile(format_all("S-{:02}", range(6)), ROW_COUNT // 6),
        "temperature_c": sampler.draw_normal(4, 6),
        "humidity": sampler.draw_integers(35, 99),
        "vibration": vibrations,
        "rpm": sampler.draw_normal(1500, 80, 0).astype(int),
        "rssi": format_all("{} dBm", sampler.draw_integers(-99, -40)),
        "firmware": sampler.choose(["2.0.1", "2.1.0", "2.1.3"]),
        "label": sampler.draw_labels(vibrations, ["ok", "warning", "fault"]),
    }, "date category number number number number number category"


def make_employees(sampler):
    salaries = sampler.draw_amounts(55_000).round(-2).astype(int)
    return {
        "EmployeeNumber": sampler.draw_integers(1, 2).cumsum(),
        "Name": sampler.draw_names(),
        "HireDate": sampler.draw_times("2005-01-01", 7000).strftime("%d-%b-%Y"),
        "Department": sampler.choose(["R&D", "Sales", "Human Resources"]),
        "ManagerID": sampler.draw_integers(1, 60),
        "Grade": sampler.choose(["1A", "1B", "2A", "2B", "3"]),
        "Salary": salaries,
        "FTE": sampler.choose(["1", "0.8", "0.5"]),
        "StandardHours": 80,
        "label": sampler.draw_labels(-salaries, ["stayed", "left"]),
    }, "- text date category - category number number -"


def make_loans(sampler):
    rates = sampler.draw_normal(12, 3, 2)
    return {
        "loan_id": format_all("LP{:06}", 1000 + sampler.draw_integers(1, 5).cumsum()),
        "amount": format_all("CHF {:.0f}", sampler.draw_amounts(9000)),
        "term": sampler.choose([" 36 months", " 60 months"]),
        "int_rate": format_all("{:.2f}%", rates),
        "dependents": sampler.choose(["0", "1", "2", "3+"], [0.57, 0.17, 0.17, 0.09]),
        "emp_length": sampler.choose(["< 1 year", "1 year", "5 years", "10+ years", "n/a"]),
        "issue_month": sampler.draw_times("2019-01-01", 900).strftime("%b-%Y"),
        "fico": sampler.draw_integers(600, 850),
        "zip_code": format_all("{:03}xx", sampler.draw_integers(10, 99)),
        "label": sampler.draw_labels(rates, ["Fully Paid", "Late (31-120 days)", "Charged Off"]),
    }, "- number category number category category category number category"


def make_sessions(sampler):
    page_counts = sampler.rng.geometric(0.2, ROW_COUNT)
    durations = pd.to_datetime(sampler.draw_integers(1, 3000), unit="s")
    return {
        "session_id": sampler.draw_hex_codes(16),
        "user_id": sampler.draw_integers(1, 900) * 7919,
        "started": sampler.draw_times("2025-01-01", 30).as_unit("s").astype(int),
        "ip": format_all("192.0.2.{}", sampler.draw_integers(1, 254)),
        "landing_path": sampler.choose(["/", "/pricing", "/blog/launch", "/docs"]),
        "screen": sampler.choose(["1920x1080", "390x844", "1366x768"]),
        "country": sampler.choose(["US", "DE", "NA", "IN"]),
        "duration": durations.strftime("%H:%M:%S"),
        "page_views": page_counts,
        "label": sampler.draw_labels(page_counts, [False, True]),
    }, "- - number category category category category time number"


def make_clinic(sampler):
    glucose_levels = sampler.draw_normal(110, 20, 0)
    births = sampler.rng.permutation(sampler.draw_times("1940-01-01", 22_000))
    systolic, diastolic = sampler.draw_integers(100, 170), sampler.draw_integers(60, 100)
    return {
        "MRN": format_all("{:08}", sampler.rng.choice(10**7, ROW_COUNT, replace=False)),
        "dob": pd.DatetimeIndex(births).strftime("%d.%m.%Y"),
        "sex": sampler.choose(["F", "M"]),
        "weight": format_all("{} kg", sampler.draw_normal(78, 12)),
        "bp": format_all("{}/", systolic) + diastolic.astype(str),
        "glucose": np.where(sampler.draw_integers(0, 19), glucose_levels, np.nan),
        "icd10": sampler.choose(["E11.9", "I10", "J45.909", "Z00.00"]),
        "blood_type": sampler.choose(["A+", "A-", "B+", "O+", "O-", "AB+"]),
        "room": format_all("{}B", sampler.draw_integers(1, 40)),
        "label": sampler.draw_labels(glucose_levels, ["healthy", "prediabetes", "diabetes"]),
    }, "? date category number category number category category category"


def make_survey(sampler):
    attitudes = sampler.draw_normal(3, 1, 6)
    answers = [(attitudes + sampler.draw_normal(0, 0.6, 6)).round().clip(1, 5) for _ in range(5)]
    return {
        "Respondent ID": 11_800_000_000 + sampler.draw_integers(1, 5000).cumsum(),
        "Age": sampler.choose(["18-24", "25-34", "35-54", "55+"]),
        "Channels used": sampler.choose(["1", "2", "3", "1,2", "1,3", "1,2,3"]),
        **{f"Q{index}": column.astype(int) for index, column in enumerate(answers, 1)},
        "label": sampler.draw_labels(attitudes, ["Passive", "Promoter"]),
    }, "- category category number number number number number"


def make_catalogue(sampler):
    nouns = {"Kitchen": ["pan", "kettle"], "Garden": ["hose", "rake"], "Home, Bath": ["towel"]}
    departments = sampler.choose(list(nouns))
    products = np.array([sampler.rng.choice([*nouns[name], "set"]) for name in departments])
    models = sampler.draw_integers(100, 999).astype(str)
    return {
        "sku": [code.upper() for code in sampler.draw_hex_codes(4)],
        "ean": 4_000_000_000_000 + sampler.draw_integers(0, 10**11),
        "product_name": sampler.choose(LAST_NAMES) + " " + products + " " + models,
        "price": format_all("R${:.2f}", sampler.draw_amounts(90)),
        "net_weight": format_all("{}g", sampler.draw_integers(50, 2500)),
        "size": sampler.choose(["S", "M", "L", "38", "40"]),
        "stock": sampler.choose([0, 0, 3, 12, 40, 99, 250]),
        "image_url": format_all("https://example.com/{}.jpg", sampler.draw_hex_codes(6)),
        "label": departments,
    }, "- - text number number category number -"


@pytest.mark.parametrize(
    "make_columns",
    [
        make_orders,
        make_churn,
        make_tickets,
        make_sensors,
        make_employees,
        make_loans,
        make_sessions,
        make_clinic,
        make_survey,
        make_catalogue,
    ],
)
def test_clean_table_trains_with_default_settings(project, make_columns):
    """In the expected kinds, "-" is an excluded column, and "?" is one that may have any kind."""
    columns, expected_kinds = make_columns(Sampler(0))
    project.run(pd.DataFrame(columns))
    names = [name for name in columns if name != "label"]
    expected = dict(zip(names, expected_kinds.split(), strict=True))
    expected = {name: kind for name, kind in expected.items() if kind != "?"}
    assert {name: project.feature_kinds.get(name, "-") for name in expected} == expected
    assert project.macro_auc > 0.7
    assert "Warning" not in project.messages
