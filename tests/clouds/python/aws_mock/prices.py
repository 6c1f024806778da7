"""What is on sale, in the shapes of the real replies, and with their misleading entries.

Prices are made up: an hour costs five cents a cpu on demand. Each misleading entry costs more, so its use shows.
"""

import json
from collections.abc import Iterator
from functools import cache

from mockcloud import Json, require

from .account import REGION, ZONES, instance_types
from .state import State, passes

ONLY_IN_LAST_ZONE = "c5.large"
FREE_OF_CHARGE = "c5.xlarge"
WITH_NEAR_MISSES = "m5.large"
PLAIN = {
    "regionCode": REGION,
    "locationType": "AWS Region",
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
NEAR_MISSES = {
    "regionCode": "sa-east-1",
    "locationType": "AWS Outposts",
    "operatingSystem": "RHEL",
    "tenancy": "Dedicated",
    "preInstalledSw": "SQL Web",
    "capacitystatus": "UnusedCapacityReservation",
    "marketoption": "CapacityBlock",
}
SPOT_PRICES = [
    # Zone, system, age in seconds, price.
    (ZONES[0], "Linux/UNIX", 10, "0.031000"),
    (ZONES[1], "Linux/UNIX", 20, "0.036200"),
    (ZONES[1], "Linux/UNIX", 9000, "0.090000"),
    (ZONES[1], "Windows", 5, "0.120000"),
    (ZONES[2], "Linux/UNIX", 30, "0.050000"),
]


def describe_instance_types(cloud: State, parameters: Json) -> Json:
    return cloud.listing("InstanceTypes", list(instance_types().values()), {"MaxResults": 100} | parameters)


def describe_instance_type_offerings(cloud: State, parameters: Json) -> Json:
    require(parameters["LocationType"] == "availability-zone", "the mock has only zones")
    offerings = [
        {"InstanceType": name, "LocationType": "availability-zone", "Location": zone}
        for zone in ZONES
        if passes(parameters, {"location": zone})
        for name in instance_types()
        if name != ONLY_IN_LAST_ZONE or zone == ZONES[-1]
    ]
    return cloud.listing("InstanceTypeOfferings", offerings, parameters)


def describe_spot_price_history(cloud: State, parameters: Json) -> Json:
    require("StartTime" in parameters, "that would be 90 days of history")
    history = [
        {"InstanceType": WITH_NEAR_MISSES, "AvailabilityZone": zone, "ProductDescription": system}
        | {"SpotPrice": price, "Timestamp": cloud.now() - age}
        for zone, system, age, price in SPOT_PRICES
        if system in parameters.get("ProductDescriptions", [system]) and passes(parameters, {"availability-zone": zone})
    ]
    listing = cloud.listing("SpotPriceHistory", history, parameters)
    # This action ends with an empty token, not with none.
    return listing | {"NextToken": listing["NextToken"] or ""}


def _product(family: str, attributes: Json, unit: str, dollars: float) -> Json:
    def term(code: str, price: float) -> Json:
        dimension = {"unit": unit, "beginRange": "0", "endRange": "Inf", "pricePerUnit": {"USD": f"{price:.10f}"}}
        return {f"SKU.{code}": {"priceDimensions": {f"SKU.{code}.6YS6EN2CT7": dimension}, "termAttributes": {}}}

    return {
        "product": {"productFamily": family, "attributes": attributes, "sku": "SKU"},
        "serviceCode": "AmazonEC2",
        "terms": {"OnDemand": term("JRTCKXETXF", dollars), "Reserved": term("4NA7Y494T4", 99)},
        "version": "20261201000000",
    }


def _instance_products() -> Iterator[Json]:
    for name, hardware in instance_types().items():
        family = "Compute Instance (bare metal)" if hardware["BareMetal"] else "Compute Instance"
        price = 0 if name == FREE_OF_CHARGE else 0.05 * hardware["VCpuInfo"]["DefaultVCpus"]
        yield _product(family, PLAIN | {"instanceType": name}, "Hrs", price)
    attributes = PLAIN | {"instanceType": WITH_NEAR_MISSES}
    for field, value in NEAR_MISSES.items():
        yield _product("Compute Instance", attributes | {field: value}, "Hrs", 9)
    yield _product("Compute Instance", attributes, "Hrs", 9) | {"terms": {"Reserved": {}}}


def _volume_products() -> Iterator[Json]:
    here = {"regionCode": REGION, "locationType": "AWS Region"}
    for name, price in {"gp3": 0.088, "gp2": 0.11, "st1": 0.05, "sc1": 0.0168, "io2": 0.138}.items():
        yield _product("Storage", here | {"volumeApiName": name}, "GB-Mo", price)
    yield _product("Provisioned Throughput", here | {"volumeApiName": "gp3"}, "GiBps-mo", 45.056)
    yield _product("Storage", here | {"volumeApiName": "gp2", "locationType": "AWS Outposts"}, "GB-Mo", 9)


@cache
def _products() -> list[Json]:
    return [*_instance_products(), *_volume_products()]


def get_products(cloud: State, parameters: Json) -> Json:
    require(parameters["ServiceCode"] == "AmazonEC2", "EBS too is priced under AmazonEC2")

    def matches(product: Json) -> bool:
        fields = product["attributes"] | {"productFamily": product["productFamily"]}
        return all(fields.get(each["Field"]) == each["Value"] for each in parameters["Filters"])

    found = [it for it in _products() if matches(it["product"])]
    page, token = cloud.page(found, parameters.get("NextToken"), parameters.get("MaxResults", 100))
    reply = {"FormatVersion": "aws_v1", "PriceList": [json.dumps(it) for it in page]}
    return reply | ({"NextToken": token} if token else {})
