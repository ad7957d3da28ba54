<testsuite><testcase name="answer"></testcase></testsuite>
