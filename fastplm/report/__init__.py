"""The front end: report.html, and the page that `fastplm.review` serves."""
